import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.charset.StandardCharsets;
import org.apache.spark.sql.DataFrameWriter;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;

/**
 * A Spark session, configured by system properties. It answers each line of JSON with one line of JSON.
 *
 * <p>A request has `sql`. With `format`, `mode`, `options` and `location` too, the rows are saved, not returned. An
 * answer has `rows` or `error`.
 */
public class Session {
    public static void main(String[] arguments) throws Exception {
        PrintStream answers = System.out;
        System.setOut(System.err);
        SparkSession spark = SparkSession.builder().getOrCreate();
        ObjectMapper json = new ObjectMapper();
        BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = requests.readLine()) != null; ) {
            ObjectNode answer = json.createObjectNode();
            try {
                run(spark, json.readTree(line), answer);
            } catch (Throwable error) {
                StringWriter trace = new StringWriter();
                error.printStackTrace(new PrintWriter(trace));
                answer.put("error", trace.toString());
            }
            answers.writeBytes(json.writeValueAsBytes(answer));
            answers.println();
            answers.flush();
        }
        System.exit(0);
    }

    static void run(SparkSession spark, JsonNode request, ObjectNode answer) {
        Dataset<Row> result = spark.sql(request.get("sql").asText());
        var rows = answer.putArray("rows");
        if (request.has("format")) {
            DataFrameWriter<Row> writer = result.write().format(request.get("format").asText());
            request.get("options").fields().forEachRemaining(o -> writer.option(o.getKey(), o.getValue().asText()));
            writer.mode(request.get("mode").asText()).save(request.get("location").asText());
        } else if (!result.schema().isEmpty()) {
            result.toJSON().collectAsList().forEach(rows::add);
        }
    }
}
