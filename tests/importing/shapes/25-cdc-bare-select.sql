CREATE TABLE src (
  id BIGINT NOT NULL, name STRING
) WITH (
  'connector' = 'mysql-cdc',
  'hostname' = '127.0.0.1',
  'port' = '3306',
  'username' = 'sync',
  'password' = 'pw',
  'database-name' = 'shop',
  'table-name' = 'orders'
);
SELECT id, LOWER(name) FROM src;
