import java.net.InetSocketAddress;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hive.metastore.HiveMetaStore;
import org.apache.hadoop.hive.metastore.IHMSHandler;
import org.apache.hadoop.hive.metastore.RetryingHMSHandler;
import org.apache.hadoop.hive.metastore.TUGIBasedProcessor;
import org.apache.hadoop.hive.metastore.conf.MetastoreConf;
import org.apache.hadoop.hive.metastore.security.TUGIContainingTransport;
import org.apache.hadoop.hive.metastore.txn.TxnDbUtil;
import org.apache.thrift.protocol.TBinaryProtocol;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.TServerSocket;

/**
 * Hive's metastore with its default transport and protocol, on loopback: its own launcher listens on every address.
 *
 * <p>The arguments are the port, and then settings as NAME=VALUE.
 */
public class Server {
    public static void main(String[] arguments) throws Exception {
        // After a failed start, other threads would keep the process alive.
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        Configuration settings = MetastoreConf.newMetastoreConf();
        for (int i = 1; i < arguments.length; i++) {
            String[] setting = arguments[i].split("=", 2);
            settings.set(setting[0], setting[1]);
        }
        IHMSHandler handler =
                RetryingHMSHandler.getProxy(settings, new HiveMetaStore.HMSHandler("weir", settings, false), false);
        // The tables for locks are not among those that the server creates by itself.
        TxnDbUtil.prepDb(settings);
        TServerSocket socket = new TServerSocket(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])));
        new TThreadPoolServer(new TThreadPoolServer.Args(socket)
                        .processor(new TUGIBasedProcessor<>(handler))
                        .transportFactory(new TUGIContainingTransport.Factory())
                        .protocolFactory(new TBinaryProtocol.Factory()))
                .serve();
    }
}
