package rxadk.parity;

import com.fasterxml.jackson.databind.JsonNode;
import com.google.common.base.Strings;
import com.google.genai.errors.ClientException;
import com.google.genai.errors.ServerException;
import java.io.IOException;
import java.util.concurrent.TimeoutException;

/** A scenario's errors. They have the same class names in _player/errors.py, since plugins print those. */
final class ScriptedError extends IllegalStateException {
  ScriptedError(String message) {
    super(message);
  }

  /** The error of a turn or a tool call. */
  static Exception of(JsonNode script) {
    Exception error = of(script, "error");
    if (script.hasNonNull("cause")) {
      error.initCause(of(script, "cause"));
    }
    return error;
  }

  private static Exception of(JsonNode script, String field) {
    String message = Strings.emptyToNull(script.get(field).asText());
    return switch (script.get(field + "_kind").asText()) {
      case "timeout" -> new ScriptedTimeout(message);
      case "argument" -> new ScriptedBadArgument(message);
      case "io" -> new ScriptedIoError(message);
      case "api" -> ofApi(message.split("\\.? ", 3));
      default -> new ScriptedError(message);
    };
  }

  private static Exception ofApi(String[] said) {
    int code = Integer.parseInt(said[0]);
    return code < 500 ? new ClientException(code, said[1], said[2]) : new ServerException(code, said[1], said[2]);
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
