package rxadk.parity;

import java.util.Locale;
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

/** SLF4J's provider when logs are compared: it traces what is logged during the plugin's hooks. */
public final class Logs extends LegacyAbstractLogger implements SLF4JServiceProvider {
  static volatile Trace trace;

  private final IMarkerFactory markers = new BasicMarkerFactory();
  private final MDCAdapter context = new BasicMDCAdapter();

  @Override
  protected void handleNormalizedLoggingCall(Level level, Marker marker, String text, Object[] args, Throwable error) {
    if (trace != null && trace.inSubject) {
      String name = level == Level.WARN ? "warning" : level.name().toLowerCase(Locale.ROOT);
      trace.add("log", "level", name, "text", MessageFormatter.basicArrayFormat(text, args));
    }
  }

  @Override public boolean isTraceEnabled() { return false; }
  @Override public boolean isDebugEnabled() { return true; }
  @Override public boolean isInfoEnabled() { return true; }
  @Override public boolean isWarnEnabled() { return true; }
  @Override public boolean isErrorEnabled() { return true; }
  @Override protected String getFullyQualifiedCallerName() { return null; }
  @Override public ILoggerFactory getLoggerFactory() { return name -> this; }
  @Override public IMarkerFactory getMarkerFactory() { return markers; }
  @Override public MDCAdapter getMDCAdapter() { return context; }
  @Override public String getRequestedApiVersion() { return "2.0"; }
  @Override public void initialize() {}
}
