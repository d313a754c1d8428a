import java.io.File;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/**
 * A name node and a data node, which the mini cluster binds to loopback.
 *
 * <p>The arguments are the data folder, the RPC port, the HTTP port, a file to create once it is ready, and then
 * settings as NAME=VALUE.
 */
public class Cluster {
    public static void main(String[] arguments) {
        try {
            Configuration settings = new HdfsConfiguration();
            for (int i = 4; i < arguments.length; i++) {
                String[] setting = arguments[i].split("=", 2);
                settings.set(setting[0], setting[1]);
            }
            File data = new File(arguments[0]);
            new MiniDFSCluster.Builder(settings, data)
                    .format(!data.exists())
                    .nameNodePort(Integer.parseInt(arguments[1]))
                    .nameNodeHttpPort(Integer.parseInt(arguments[2]))
                    .build()
                    .waitClusterUp();
            new File(arguments[3]).createNewFile();
            Thread.currentThread().join();
        } catch (Throwable error) {
            // The threads of a half-started cluster would keep the process alive.
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }
}
