CREATE TABLE src (
  id INT, ts STRING, `date` STRING
) WITH (
  'connector' = 'kafka',
  'topic' = 'orders',
  'properties.bootstrap.servers' = '127.0.0.1:9092',
  'properties.group.id' = 'g1',
  'format' = 'json',
  'scan.startup.mode' = 'earliest-offset'
);
CREATE TABLE dst (
  id INT PRIMARY KEY NOT ENFORCED, ts STRING, `date` STRING
) PARTITIONED BY (`date`) WITH (
  'connector' = 'hudi',
  'path' = 'hdfs://127.0.0.1:8020/lake/shop/orders',
  'table.type' = 'MERGE_ON_READ',
  'hive_sync.enable' = 'true',
  'hive_sync.mode' = 'hms',
  'hoodie.datasource.write.recordkey.field' = 'id',
  'write.precombine.field' = 'ts',
  'read.streaming.enabled' = 'true',
  'read.streaming.check-interval' = '10',
  'hive_sync.metastore.uris' = 'thrift://127.0.0.1:9083'
);
INSERT INTO dst SELECT * FROM src;
