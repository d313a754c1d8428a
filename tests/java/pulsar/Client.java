import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.AuthenticationFactory;
import org.apache.pulsar.client.api.CompressionType;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.MessageIdAdv;
import org.apache.pulsar.client.api.MessageRouter;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.TopicMetadata;
import org.apache.pulsar.client.api.TypedMessageBuilder;
import org.apache.pulsar.client.impl.RoundRobinPartitionMessageRouterImpl;
import org.apache.pulsar.client.impl.TypedMessageBuilderImpl;
import org.apache.pulsar.client.impl.conf.ProducerConfigurationData;
import org.apache.pulsar.common.naming.TopicName;

/**
 * Apache's own client, for tests/support/pulsar.py: a line of JSON in, a line of JSON out, with bytes in base64.
 * Its arguments are the broker's URL and, if it needs one, a token.
 */
public class Client {
    static final ObjectMapper JSON = new ObjectMapper();

    public static void main(String[] args) throws Exception {
        var builder = PulsarClient.builder().serviceUrl(args[0]);
        if (args.length > 1) {
            builder.authentication(AuthenticationFactory.token(args[1]));
        }
        var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        try (var client = builder.build()) {
            for (String line; (line = requests.readLine()) != null; ) {
                var answer = JSON.createObjectNode();
                try {
                    var request = JSON.readTree(line);
                    var results = answer.putArray("results");
                    switch (request.get("action").asText()) {
                        case "produce" -> produce(client, request);
                        case "read" -> read(client, request.get("topic").asText(), results);
                        case "place" -> place(request, results);
                        default -> throw new IllegalArgumentException("unknown action");
                    }
                } catch (Exception error) {
                    answer.put("error", error.toString());
                }
                System.out.writeBytes(JSON.writeValueAsBytes(answer));
                System.out.println();
            }
        }
    }

    static MessageRouter defaultRouter() {
        return new RoundRobinPartitionMessageRouterImpl(
            new ProducerConfigurationData().getHashingScheme(), 0, false, 1);
    }

    static void setKey(TypedMessageBuilder<byte[]> message, JsonNode fields) throws Exception {
        if (fields.hasNonNull("key")) {
            message.key(fields.get("key").asText());
        } else if (fields.hasNonNull("key_bytes")) {
            message.keyBytes(fields.get("key_bytes").binaryValue());
        }
    }

    static void place(JsonNode request, ArrayNode results) throws Exception {
        var router = defaultRouter();
        TopicMetadata topic = () -> request.get("partitions").asInt();
        for (var key : request.get("keys")) {
            var message = new TypedMessageBuilderImpl<>(null, Schema.BYTES);
            setKey(message, key);
            results.add(router.choosePartition(message.getMessage(), topic));
        }
    }

    static void produce(PulsarClient client, JsonNode request) throws Exception {
        // Batches end when they are full or flushed, so that their sizes don't depend on timing.
        var builder = client.newProducer()
            .topic(request.get("topic").asText())
            .compressionType(CompressionType.valueOf(request.get("compression").asText()))
            .compressionMinMsgBodySize(0)
            .enableBatching(request.get("batch").asInt() > 0)
            .batchingMaxMessages(Math.max(1, request.get("batch").asInt()))
            .batchingMaxPublishDelay(1, TimeUnit.SECONDS)
            .enableChunking(request.get("chunking").asBoolean())
            .blockIfQueueFull(true);
        try (var producer = builder.create()) {
            var sent = new ArrayList<CompletableFuture<MessageId>>();
            for (var fields : request.get("messages")) {
                var message = producer.newMessage().value(fields.get("value").binaryValue());
                setKey(message, fields);
                fields.get("properties").properties().forEach(p -> message.property(p.getKey(), p.getValue().asText()));
                if (fields.get("event_time").asLong() != 0) {
                    message.eventTime(fields.get("event_time").asLong());
                }
                sent.add(message.sendAsync());
            }
            producer.flush();
            sent.forEach(CompletableFuture::join);
        }
    }

    static void read(PulsarClient client, String topic, ArrayNode results) throws Exception {
        for (var partition : client.getPartitionsForTopic(topic, false).get()) {
            try (var reader = client.newReader().topic(partition).startMessageId(MessageId.earliest).create()) {
                while (reader.hasMessageAvailable()) {
                    var message = reader.readNextAsync().get(60, TimeUnit.SECONDS);
                    var id = (MessageIdAdv) message.getMessageId();
                    var fields = results.addObject()
                        .put("value", message.getValue())
                        .put("event_time", message.getEventTime())
                        .put("publish_time", message.getPublishTime())
                        .put("partition", TopicName.getPartitionIndex(partition))
                        .putPOJO("properties", message.getProperties());
                    fields.put(message.hasBase64EncodedKey() ? "key_bytes" : "key", message.getKey());
                    fields.putArray("id").add(id.getLedgerId()).add(id.getEntryId()).add(id.getBatchIndex());
                }
            }
        }
    }
}
