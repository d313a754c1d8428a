SET 'parallelism.default' = '2';
CREATE TABLE views (id BIGINT, page STRING, at TIMESTAMP(3), `offset` BIGINT METADATA VIRTUAL, now AS PROCTIME(),
    WATERMARK FOR at AS at - INTERVAL '5' SECOND)
WITH ('connector' = 'kafka-x', 'topic' = 'views', 'properties.bootstrap.servers' = '127.0.0.1:1', 'format' = 'json');
CREATE TABLE pages (page STRING, title STRING) WITH ('connector' = 'mysql-x', 'url' = 'jdbc:mysql://127.0.0.1:1/site',
    'table-name' = 'pages', 'username' = 'sync', 'lookup.cache-type' = 'lru');
CREATE TABLE titles WITH ('connector' = 'files', 'url' = 'out');
CREATE TABLE counts (minute TIMESTAMP, views BIGINT, PRIMARY KEY (minute) NOT ENFORCED)
WITH ('connector' = 'mysql', 'url' = 'mysql://sync@127.0.0.1:1/site');
INSERT INTO titles SELECT v.id, p.title FROM views v JOIN pages FOR SYSTEM_TIME AS OF v.now AS p ON p.page = v.page;
INSERT INTO counts SELECT TUMBLE_START(at, INTERVAL '1' MINUTE), count(*) FROM views GROUP BY TUMBLE(at, INTERVAL '1' MINUTE);
