DROP TABLE IF EXISTS src;
CREATE TABLE src (
  database_name STRING METADATA VIRTUAL, table_name STRING METADATA VIRTUAL, `id` BIGINT, `name` VARCHAR(100), PRIMARY KEY (id) NOT ENFORCED
) WITH (
  'connector' = 'mysql-cdc',
  'hostname' = '127.0.0.1',
  'port' = '3306',
  'username' = 'sync',
  'password' = 'pw',
  'database-name' = 'shop',
  'table-name' = 'orders_[0-9]+'
);
DROP TABLE IF EXISTS dst;
CREATE TABLE dst (
  database_name STRING, table_name STRING, id BIGINT NOT NULL, name STRING, PRIMARY KEY (database_name, table_name, id) NOT ENFORCED
) WITH (
  'connector' = 'iceberg',
  'catalog-name' = 'lake',
  'catalog-type' = 'hive',
  'uri' = 'thrift://127.0.0.1:9083',
  'warehouse' = 'file:///tmp/shapes-out/lake',
  'format-version' = '2'
);
INSERT INTO dst SELECT * FROM src;
