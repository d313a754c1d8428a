CREATE TABLE src (
  `id` BIGINT, `name` VARCHAR(100), PRIMARY KEY (id) NOT ENFORCED
) WITH (
  'connector' = 'mysql-cdc',
  'hostname' = '127.0.0.1',
  'port' = '3306',
  'username' = 'sync',
  'password' = 'pw',
  'database-name' = 'shop',
  'table-name' = 'orders'
);
CREATE TABLE dst (
  `id` BIGINT, `name` VARCHAR(100), PRIMARY KEY (id) NOT ENFORCED
) WITH (
  'connector' = 'jdbc',
  'driver' = 'com.mysql.cj.jdbc.Driver',
  'url' = 'jdbc:mysql://127.0.0.1:3306/shop?serverTimezone=UTC&useSSL=false',
  'username' = 'sync',
  'password' = 'pw',
  'table-name' = 'orders_copy'
);
INSERT INTO dst SELECT * FROM src
