CREATE TABLE src (
  id INT
) WITH (
  'connector' = 'mysql-cdc',
  'hostname' = '127.0.0.1',
  'port' = '3306',
  'username' = 'sync',
  'password' = 'pw',
  'database-name' = 'shop',
  'table-name' = 'orders',
  'debezium.snapshot.locking.mode' = 'schema_only'
);
CREATE TABLE dst (
  id INT
) WITH (
  'connector' = 'print'
);
INSERT INTO dst SELECT * FROM src;
