package rxadk.parity;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.util.concurrent.TimeoutException;

/** A scenario's errors. They have the same class names in _player/errors.py, since plugins print those. */
final class ScriptedError extends IllegalStateException {
  ScriptedError(String message) {
    super(message);
  }

  /** The error of a turn or a tool call. */
  static Exception of(JsonNode script) {
    String message = script.get("error").asText();
    Exception error =
        switch (script.get("error_kind").asText()) {
          case "timeout" -> new ScriptedTimeout(message);
          case "argument" -> new ScriptedBadArgument(message);
          case "io" -> new ScriptedIoError(message);
          default -> new ScriptedError(message);
        };
    if (script.hasNonNull("cause")) {
      error.initCause(new ScriptedError(script.get("cause").asText()));
    }
    return error;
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
