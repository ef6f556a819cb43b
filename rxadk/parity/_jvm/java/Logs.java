package rxadk.parity;

import java.util.Locale;
import java.util.logging.LogRecord;
import java.util.logging.StreamHandler;
import org.slf4j.ILoggerFactory;
import org.slf4j.IMarkerFactory;
import org.slf4j.Marker;
import org.slf4j.event.Level;
import org.slf4j.helpers.BasicMDCAdapter;
import org.slf4j.helpers.BasicMarkerFactory;
import org.slf4j.helpers.LegacyAbstractLogger;
import org.slf4j.helpers.MessageFormatter;
import org.slf4j.spi.MDCAdapter;
import org.slf4j.spi.SLF4JServiceProvider;

/** SLF4J's provider when logs are compared: it traces what the plugin logs during its hooks. */
public final class Logs extends LegacyAbstractLogger implements SLF4JServiceProvider {
  static volatile Trace trace;

  private final IMarkerFactory markers = new BasicMarkerFactory();
  private final MDCAdapter context = new BasicMDCAdapter();

  private static Logs named(String name) {
    Logs logger = new Logs();
    logger.name = name;
    return logger;
  }

  /** Does the same for java.util.logging. */
  static void listenToTheJdk() {
    java.util.logging.Logger root = java.util.logging.Logger.getLogger("");
    root.setLevel(java.util.logging.Level.FINE);
    root.addHandler(new StreamHandler() {
      @Override
      public void publish(LogRecord said) {
        int level = said.getLevel().intValue();
        String name = level > 900 ? "error" : level > 800 ? "warning" : level > 700 ? "info" : "debug";
        add(said.getLoggerName(), name, getFormatter().formatMessage(said));
      }
    });
  }

  private static void add(String logger, String level, String text) {
    if (trace != null && trace.inSubject && !isLibrarys(logger)) {
      trace.add("log", "level", level, "text", text);
    }
  }

  /** A library logs under its running class's name. The caller would not tell, since the plugin may log through a facade. */
  private static boolean isLibrarys(String logger) {
    return StackWalker.getInstance().walk(frames -> frames.map(StackWalker.StackFrame::getClassName)
        .anyMatch(type -> (type + "$").startsWith(logger + "$") && !Harness.METER.owns(type)));
  }

  @Override
  protected void handleNormalizedLoggingCall(Level level, Marker marker, String text, Object[] args, Throwable error) {
    add(name, level == Level.WARN ? "warning" : level.name().toLowerCase(Locale.ROOT), MessageFormatter.basicArrayFormat(text, args));
  }

  @Override public boolean isTraceEnabled() { return false; }
  @Override public boolean isDebugEnabled() { return true; }
  @Override public boolean isInfoEnabled() { return true; }
  @Override public boolean isWarnEnabled() { return true; }
  @Override public boolean isErrorEnabled() { return true; }
  @Override protected String getFullyQualifiedCallerName() { return null; }
  @Override public ILoggerFactory getLoggerFactory() { return Logs::named; }
  @Override public IMarkerFactory getMarkerFactory() { return markers; }
  @Override public MDCAdapter getMDCAdapter() { return context; }
  @Override public String getRequestedApiVersion() { return "2.0"; }
  @Override public void initialize() {}
}
