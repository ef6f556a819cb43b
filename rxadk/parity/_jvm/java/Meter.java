package rxadk.parity;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.List;

/** What is measured of the plugin under test. These defaults serve when JaCoCo could not be had. */
interface Meter {
  /** The constants in the plugin's code, and whether it reads the system's clock. */
  default JsonNode survey(Class<?> plugin) throws Exception {
    return null;
  }

  /** The numbers of the probes that were hit since the last call. */
  default List<Integer> takeProbes() {
    return List.of();
  }

  /** The pairs of texts that the plugin compared since the last call. */
  default List<List<String>> takeOperands() {
    return List.of();
  }

  /** The plugin's branches, and the lines that these probes leave unreached. */
  default JsonNode reach(JsonNode probes) throws Exception {
    return null;
  }
}
