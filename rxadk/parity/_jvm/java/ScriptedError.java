package rxadk.parity;

import com.fasterxml.jackson.databind.JsonNode;
import com.google.common.base.Strings;
import com.google.common.base.Throwables;
import com.google.common.collect.MapMaker;
import com.google.genai.errors.ClientException;
import com.google.genai.errors.ServerException;
import java.io.IOException;
import java.lang.invoke.MethodHandles;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeoutException;
import org.objectweb.asm.ClassWriter;
import org.objectweb.asm.tree.ClassNode;

/** A scenario's errors. They have the same class names in _player/errors.py, since plugins print those. */
final class ScriptedError extends IllegalStateException {
  private static final Map<String, Class<?>> NAMED = new ConcurrentHashMap<>();

  /** For each error that a scenario made, the arguments that it gave in place of a message, if any. */
  static final Map<Throwable, JsonNode> MADE = new MapMaker().weakKeys().makeMap();

  /** Why the present scenario cannot be played, or null. */
  static volatile String refusal;

  ScriptedError(String message) {
    super(message);
  }

  /** The error of a turn or a tool call. */
  static Exception of(JsonNode script) {
    return of(script, "error", script.hasNonNull("cause") ? of(script, "cause", null) : null);
  }

  private static Exception of(JsonNode script, String field, Exception cause) {
    String kind = script.get(field + "_kind").asText();
    JsonNode args = script.get(field + "_args");
    try {
      if (!args.isNull() && Twins.withArguments(kind) == null) {
        throw new IllegalArgumentException("the two plugins have no such class with the same constructor");
      }
      Exception error = args.isNull() ? of(kind, Strings.emptyToNull(script.get(field).asText())) : Twins.withArguments(kind).make(args, cause);
      MADE.put(error, Trace.object("args", args));
      return cause == null || error.getCause() == cause ? error : (Exception) error.initCause(cause);
    } catch (Exception refused) {
      refusal = "Java cannot make its " + kind + ": " + Throwables.getRootCause(refused).getMessage();
      return new ScriptedError(refusal);
    }
  }

  private static Exception of(String kind, String message) throws Exception {
    return switch (kind) {
      case "timeout" -> new ScriptedTimeout(message);
      case "argument" -> new ScriptedBadArgument(message);
      case "io" -> new ScriptedIoError(message);
      case "api" -> ofApi(message.split("\\.? ", 3));
      case "state" -> new ScriptedError(message);
      default -> named(kind, message);
    };
  }

  /** An error of the plugin's class of that name if the port has its twin, or else {@link Unnamed} under that name. */
  private static Exception named(String name, String message) throws Exception {
    ErrorMaker twin = Twins.withMessage(name);
    if (twin != null) {
      return (Exception) twin.constructor().newInstance(message);
    }
    if (!NAMED.containsKey(name)) {
      ClassNode type = OwnCode.parse(OwnCode.bytes("rxadk/parity/Unnamed"));
      ClassWriter renamed = new ClassWriter(0);
      type.name = "rxadk/parity/" + name;
      type.accept(renamed);
      NAMED.put(name, MethodHandles.lookup().defineClass(renamed.toByteArray()));
    }
    return (Exception) NAMED.get(name).getDeclaredConstructor(String.class).newInstance(message);
  }

  private static Exception ofApi(String[] said) {
    int code = Integer.parseInt(said[0]);
    return code < 500 ? new ClientException(code, said[1], said[2]) : new ServerException(code, said[1], said[2]);
  }
}

final class Unnamed extends IllegalStateException {
  Unnamed(String message) {
    super(message);
  }
}

final class ScriptedTimeout extends TimeoutException {
  ScriptedTimeout(String message) {
    super(message);
  }
}

final class ScriptedBadArgument extends IllegalArgumentException {
  ScriptedBadArgument(String message) {
    super(message);
  }
}

final class ScriptedIoError extends IOException {
  ScriptedIoError(String message) {
    super(message);
  }
}
