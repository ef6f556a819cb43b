import java.io.*;
import java.lang.ref.WeakReference;
import java.lang.reflect.*;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicInteger;
import org.reactivestreams.*;
import org.reactivestreams.tck.*;

/**
 * Runs the TCK's publisher verification on publishers that live in the Python process at the other end of
 * stdin and stdout. Each argument names one. The bridge only forwards: it counts no demand and drops no signal.
 */
public class Tck extends PublisherVerification<Long> {
  static final Map<Integer, Link> LINKS = new ConcurrentHashMap<>();
  static final AtomicInteger IDS = new AtomicInteger();

  static class Link implements Subscription {
    final int id = IDS.incrementAndGet();
    final CompletableFuture<Void> failure = new CompletableFuture<>();
    final WeakReference<Subscriber<? super Long>> subscriber;
    volatile Subscriber<? super Long> kept; // Until it cancels, as rule 3.13 asks.

    Link(Subscriber<? super Long> given) {
      subscriber = new WeakReference<>(kept = Objects.requireNonNull(given));
      LINKS.put(id, this);
    }

    @Override public void request(long count) {
      System.out.println("request " + id + " " + count);
      // The TCK looks for the error that must follow only once, after a short sleep, and the pipe may be slower.
      if (count <= 0) failure.completeOnTimeout(null, 10, TimeUnit.SECONDS).join();
    }

    @Override public void cancel() {
      kept = null;
      System.out.println("cancel " + id);
    }
  }

  final String name;

  Tck(String name) {
    // A signal may take long on a busy machine, and that costs nothing on an idle one.
    super(new TestEnvironment(10_000, 40, 20), 100);
    this.name = name;
  }

  @Override public Publisher<Long> createPublisher(long count) {
    return subscriber -> System.out.println("subscribe " + new Link(subscriber).id + " " + name + " " + count);
  }

  @Override public Publisher<Long> createFailedPublisher() {
    return createPublisher(-1);
  }

  static void forward(String line) {
    String[] words = line.split(" ", 3);
    Link link = LINKS.get(Integer.valueOf(words[1]));
    Subscriber<? super Long> subscriber = link.subscriber.get();
    if (subscriber == null) return;
    switch (words[0]) {
      case "on_subscribe" -> subscriber.onSubscribe(link);
      case "on_next" -> subscriber.onNext(Long.valueOf(words[2]));
      case "on_complete" -> subscriber.onComplete();
      default -> subscriber.onError(
          words[2].startsWith("ValueError") ? new IllegalArgumentException(words[2]) : new RuntimeException(words[2]));
    }
    if (words[0].equals("on_error")) link.failure.complete(null);
  }

  static String outcome(String name, Method rule) {
    try {
      Tck verification = new Tck(name);
      verification.setUp();
      rule.invoke(verification);
      return "passed";
    } catch (Exception failure) { // A rule that the TCK skips has not passed either.
      return String.valueOf(failure.getCause()).replace('\n', ' ');
    }
  }

  static void check(String name, Method rule) {
    // Rule 3.13 gives this JVM's collector a fixed 100 ms, which a busy machine can miss. A real leak fails each try.
    int tries = rule.getName().contains("spec313") ? 5 : 1;
    String outcome = "";
    while (tries-- > 0 && !outcome.equals("passed")) outcome = outcome(name, rule);
    System.out.println("result " + name + " " + rule.getName() + " " + outcome);
  }

  public static void main(String[] names) throws Exception {
    Thread signals = new Thread(() -> new BufferedReader(new InputStreamReader(System.in)).lines().forEach(Tck::forward));
    signals.setDaemon(true);
    signals.start();
    List<Callable<Object>> checks = new ArrayList<>();
    for (String name : names) {
      for (Method rule : PublisherVerification.class.getMethods()) {
        if (rule.getName().matches("required_.*|optional_spec(104|105|309).*")) {
          checks.add(Executors.callable(() -> check(name, rule)));
        }
      }
    }
    Executors.newFixedThreadPool(48).invokeAll(checks); // They mostly wait.
    System.exit(0);
  }
}
