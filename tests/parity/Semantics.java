import com.fasterxml.jackson.databind.ObjectMapper;
import com.google.adk.events.Event;
import com.google.genai.types.Content;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;

/** Answers the calls in test_java.py with the JVM's own methods. It reads and writes one JSON list. */
public class Semantics {
  static final ObjectMapper JSON = new ObjectMapper();

  public static void main(String[] args) throws Exception {
    List<?> calls = JSON.readValue(System.in, List.class);
    JSON.writeValue(System.out, List.of(Runtime.version().feature(), calls.stream().map(call -> answer((List<?>) call)).toList()));
  }

  static Object answer(List<?> call) {
    Object first = call.get(1);
    String text = String.valueOf(first);
    try {
      return switch ((String) call.get(0)) {
        case "length" -> text.length();
        case "substring" -> text.substring((int) call.get(2), (int) call.get(3));
        case "trim" -> text.trim();
        case "strip" -> text.strip();
        case "is_blank" -> text.isBlank();
        case "to_string" -> text;
        case "parse_int" -> Integer.parseInt(text);
        case "parse_long" -> Long.parseLong(text);
        case "int_value" -> ((Number) first).intValue();
        case "long_value" -> ((Number) first).longValue();
        case "divide" -> (int) first / (int) call.get(2);
        case "remainder" -> (int) first % (int) call.get(2);
        case "split" -> text.split((String) call.get(2));
        case "text" -> Content.fromJson(text).text();
        case "final_response" -> Event.fromJson(text).finalResponse();
        default -> Pattern.compile(text).matcher((String) call.get(2)).replaceAll("<$0>");
      };
    } catch (ArithmeticException | IndexOutOfBoundsException | NumberFormatException refused) {
      return Map.of("refused", true);
    }
  }
}
