CREATE TABLE src (
  id INT, made TIMESTAMP(0), total DECIMAL(12, 2), paid BOOLEAN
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
  d STRING, total DECIMAL(12, 2)
) WITH (
  'connector' = 'kafka',
  'topic' = 'orders',
  'properties.bootstrap.servers' = '127.0.0.1:9092',
  'scan.startup.mode' = 'earliest-offset',
  'format' = 'changelog-json'
);
INSERT INTO dst SELECT DATE_FORMAT(made, 'yyyy-MM-dd') AS d, SUM(total) FROM src WHERE paid = true GROUP BY DATE_FORMAT(made, 'yyyy-MM-dd');
