-- Keeps a raw copy of a topic in the lake, and running totals in MySQL.
-- host run examples/raw-and-totals.sql --set KAFKA=kafka://127.0.0.1:9092 --set TARGET=mysql://root@127.0.0.1/shop

CREATE TABLE orders (id BIGINT, region STRING, amount DECIMAL(12, 2), message BYTES) WITH (
  'connector' = 'kafka',
  'url' = '${KAFKA}',
  'topics' = '["${TOPIC:-orders}"]',
  'raw_column' = 'message'
);

CREATE TABLE lake WITH ('connector' = 'iceberg', 'url' = 'out/lake', 'table' = 'orders');

CREATE TABLE totals (region STRING, orders BIGINT, amount DECIMAL(22, 2), PRIMARY KEY (region) NOT ENFORCED) WITH (
  'connector' = 'mysql',
  'url' = '${TARGET}'
);

INSERT INTO lake SELECT * FROM orders;

INSERT INTO totals
SELECT region, count(*), sum(amount) FROM orders WHERE region IS NOT NULL GROUP BY region;
