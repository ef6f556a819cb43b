import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.instrument.Instrumentation;
import java.net.URI;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.charset.StandardCharsets;

/** Serves one test after another. Each gets the harness and the plugins loaded anew, and only ADK stays. */
public final class Warm {
  private static Instrumentation jvm;

  public static void premain(String unused, Instrumentation given) {
    jvm = given;
  }

  public static void main(String[] folders) throws Exception {
    BufferedReader in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    PrintStream out = System.out;
    System.setOut(System.err);
    for (String plugin; (plugin = in.readLine()) != null; ) {
      ClassLoader fresh = new URLClassLoader(new URL[] {URI.create(folders[0]).toURL(), URI.create(folders[1]).toURL()});
      fresh.loadClass("rxadk.parity.Jacoco").getMethod("premain", String.class, Instrumentation.class).invoke(null, plugin, jvm);
      fresh.loadClass("rxadk.parity.Harness").getMethod("serve", BufferedReader.class, PrintStream.class).invoke(null, in, out);
    }
  }
}
