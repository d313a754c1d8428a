CREATE TABLE l (
  message ROW < `tag` varchar, after ROW < a varchar, b varchar >>, pt AS PROCTIME()
) WITH (
  'connector' = 'kafka-x',
  'topic' = 'orders',
  'properties.bootstrap.servers' = '127.0.0.1:9092',
  'scan.parallelism' = '1',
  'format' = 'json',
  'scan.startup.mode' = 'latest-offset'
);
CREATE TABLE r (
  message ROW < `tag` varchar, after ROW < a varchar, b varchar >>, pt AS PROCTIME()
) WITH (
  'connector' = 'kafka-x',
  'topic' = 'payments',
  'properties.bootstrap.servers' = '127.0.0.1:9092',
  'scan.parallelism' = '1',
  'format' = 'json',
  'scan.startup.mode' = 'latest-offset'
);
CREATE TABLE dst (
  a VARCHAR, b VARCHAR
) WITH (
  'connector' = 'mysql-x',
  'url' = 'jdbc:mysql://127.0.0.1:3306/shop',
  'username' = 'sync',
  'password' = 'pw',
  'table-name' = 'pairs',
  'sink.buffer-flush.interval' = '500',
  'sink.all-replace' = 'false',
  'sink.buffer-flush.max-rows' = '50',
  'sink.parallelism' = '1'
);
INSERT INTO dst SELECT l.message.after.a, r.message.after.b FROM l JOIN r ON l.message.tag = r.message.tag;
