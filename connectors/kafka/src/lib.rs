//! A source and sink for Kafka.

weir_sdk::export!(weir_queue::connector("kafka", "Reads and writes Kafka topics"));
