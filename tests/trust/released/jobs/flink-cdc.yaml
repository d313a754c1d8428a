source: {type: mysql, hostname: 127.0.0.1, port: 1, username: sync, tables: 'shop.\.*'}
sink: {type: kafka, properties.bootstrap.servers: 'PLAINTEXT://127.0.0.1:1'}
transform:
  - {source-table: shop.orders, projection: 'id, UPPER(name) AS name', filter: id > 10}
route:
  - {source-table: shop.orders, sink-table: raw.orders}
pipeline: {name: orders, parallelism: 2}
