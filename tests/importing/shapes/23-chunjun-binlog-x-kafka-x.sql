CREATE TABLE src (
  id BIGINT, name STRING
) WITH (
  'connector' = 'binlog-x'
  ,'username' = 'sync'
  ,'password' = 'pw'
  ,'cat' = 'insert,delete,update'
  ,'url' = 'jdbc:mysql://127.0.0.1:3306/shop'
  ,'host' = ''
  ,'port' = '3306'
-- ,'position' = '4'
  ,'table' = 'orders'
  ,'timestamp-format.standard' = 'SQL'
);
CREATE TABLE dst (
  k BIGINT, v STRING
) WITH (
  'connector' = 'kafka-x',
  'topic' = 'orders',
  'properties.bootstrap.servers' = '127.0.0.1:9092',
  'value.format' = 'json'
);
INSERT INTO dst SELECT * FROM src;
