package rxadk.parity;

import java.time.Clock;
import java.time.Instant;
import java.time.ZoneId;
import java.time.ZoneOffset;

/**
 * The time that the plugin under test reads: it stands still but for a scenario's delays. The static
 * methods are what measure/ClockCalls.java puts in place of the JDK's. The Python twin is _port/clock.py.
 */
public final class ScriptedClock extends Clock {
  /** Seconds since the epoch, at the start of every scenario. */
  static volatile long start;

  /** The milliseconds that this scenario's delays have taken. */
  static volatile long elapsed;

  /** Whether the plugin's calls of the system's clock are answered from this one. */
  static volatile boolean replacesSystem;

  private final ZoneId zone;

  ScriptedClock(ZoneId zone) {
    this.zone = zone;
  }

  @Override
  public Instant instant() {
    return Instant.ofEpochSecond(start).plusMillis(elapsed);
  }

  @Override
  public ZoneId getZone() {
    return zone;
  }

  @Override
  public Clock withZone(ZoneId other) {
    return new ScriptedClock(other);
  }

  public static Clock system(ZoneId zone) {
    return replacesSystem ? new ScriptedClock(zone) : Clock.system(zone);
  }

  public static Clock systemUTC() {
    return system(ZoneOffset.UTC);
  }

  public static Clock systemDefaultZone() {
    return system(ZoneId.systemDefault());
  }

  public static Instant now() {
    return systemUTC().instant();
  }

  public static long currentTimeMillis() {
    return systemUTC().millis();
  }

  public static void sleep(long millis) throws InterruptedException {
    Waits.sleep(millis);
  }

  public static long nanoTime() {
    return replacesSystem ? currentTimeMillis() * 1_000_000 : System.nanoTime();
  }
}
