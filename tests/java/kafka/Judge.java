import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedOutputStream;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.ListTransactionsOptions;
import org.apache.kafka.clients.admin.TransactionState;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.internals.BuiltInPartitioner;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * What Apache's own client makes of things. Bytes are in base64.
 *
 * <pre>
 * read SERVER TOPIC...   prints every committed record as a line of JSON
 * place PARTITIONS       prints the default partitioner's choice for each key on standard input
 * </pre>
 */
public class Judge {
    static final ObjectMapper JSON = new ObjectMapper();
    static final PrintStream OUT = new PrintStream(new BufferedOutputStream(System.out));

    public static void main(String[] args) throws Exception {
        switch (args[0]) {
            case "read" -> read(args[1], List.of(args).subList(2, args.length));
            case "place" -> place(Integer.parseInt(args[1]));
            default -> throw new IllegalArgumentException(args[0]);
        }
        OUT.flush();
    }

    static void place(int partitions) {
        new BufferedReader(new InputStreamReader(System.in)).lines()
            .map(Base64.getDecoder()::decode)
            .forEach(key -> OUT.println(BuiltInPartitioner.partitionForKey(key, partitions)));
    }

    static void read(String server, List<String> topics) throws Exception {
        var partitions = new ArrayList<TopicPartition>();
        try (var admin = Admin.create(Map.of("bootstrap.servers", server))) {
            admin.describeTopics(topics).allTopicNames().get().forEach((name, topic) ->
                topic.partitions().forEach(info -> partitions.add(new TopicPartition(name, info.partition()))));
            // A producer hears that its commit succeeded before the partitions do.
            var ending = new ListTransactionsOptions()
                .filterStates(List.of(TransactionState.PREPARE_COMMIT, TransactionState.PREPARE_ABORT));
            while (!admin.listTransactions(ending).all().get().isEmpty()) {
                Thread.sleep(20);
            }
        }
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", server,
            "isolation.level", "read_committed",
            "auto.offset.reset", "none",
            "fetch.max.wait.ms", 20);
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            var ends = consumer.endOffsets(partitions);
            while (partitions.stream().anyMatch(partition -> consumer.position(partition) < ends.get(partition))) {
                for (var record : consumer.poll(Duration.ofMillis(50))) {
                    print(record);
                }
            }
        }
    }

    static void print(ConsumerRecord<byte[], byte[]> record) throws Exception {
        var headers = new ArrayList<List<Object>>();
        record.headers().forEach(header -> headers.add(Arrays.asList(header.key(), header.value())));
        var line = JSON.createObjectNode()
            .put("topic", record.topic())
            .put("partition", record.partition())
            .put("offset", record.offset())
            .put("timestamp", record.timestamp())
            .put("key", record.key())
            .put("value", record.value())
            .putPOJO("headers", headers);
        OUT.writeBytes(JSON.writeValueAsBytes(line));
        OUT.println();
    }
}
