import java.io.FileOutputStream;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.net.HttpURLConnection;
import java.net.URL;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;

/**
 * Leak PERCENT MIB FILE [ETCD_URL KEY]: allocates small objects and retains PERCENT of them, up
 * to MIB, and cleans up in a shutdown hook meanwhile.
 * Given an etcd, it registers there first, and the hook removes the key.
 */
public class Leak {
    static final int CHUNK = 4 << 10;
    static final List<byte[]> leaked = new ArrayList<>();
    static volatile byte[] scratch, discarded;

    public static void main(String[] args) throws Exception {
        boolean registered = args.length > 3;
        if (registered) {
            callEtcd(args[3], "put", args[4]);
        }
        ThreadMXBean threads = ManagementFactory.getThreadMXBean();
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            try {
                scratch = new byte[2 << 20];
                long start = threads.getCurrentThreadCpuTime();
                while (threads.getCurrentThreadCpuTime() - start < 50_000_000) {
                    Thread.onSpinWait();
                }
                Thread.sleep(200);
                if (registered) {
                    callEtcd(args[3], "deleterange", args[4]);
                }
                try (FileOutputStream out = new FileOutputStream(args[2])) {
                    out.write("cleaned up\n".getBytes());
                }
            } catch (IOException | InterruptedException e) {
                e.printStackTrace();
            }
        }));
        int retainedPercent = Integer.parseInt(args[0]);
        long maxCount = (Long.parseLong(args[1]) << 20) / CHUNK;
        for (long index = 0; leaked.size() < maxCount; index++) {
            if (index % 100 < retainedPercent) {
                leaked.add(new byte[CHUNK]);
            } else {
                discarded = new byte[CHUNK];
            }
        }
        Thread.sleep(300_000);
    }

    static void callEtcd(String etcd, String method, String key) throws IOException {
        HttpURLConnection http = (HttpURLConnection) new URL(etcd + "/v3/kv/" + method).openConnection();
        http.setDoOutput(true);
        String body = "{\"key\": \"".concat(Base64.getEncoder().encodeToString(key.getBytes())).concat("\"}");
        http.getOutputStream().write(body.getBytes());
        http.getInputStream().readAllBytes();
    }
}
