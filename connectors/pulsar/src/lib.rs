//! A source and sink for Pulsar.

weir_sdk::export!(weir_queue::connector("pulsar", "Reads and writes Pulsar topics"));
