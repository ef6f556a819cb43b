package rxadk.parity;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.lang.instrument.ClassFileTransformer;
import java.lang.instrument.Instrumentation;
import java.nio.charset.StandardCharsets;
import java.security.ProtectionDomain;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import org.jacoco.core.analysis.Analyzer;
import org.jacoco.core.analysis.CoverageBuilder;
import org.jacoco.core.analysis.IClassCoverage;
import org.jacoco.core.analysis.ICounter;
import org.jacoco.core.analysis.IMethodCoverage;
import org.jacoco.core.data.ExecutionData;
import org.jacoco.core.data.ExecutionDataStore;
import org.jacoco.core.instr.Instrumenter;
import org.jacoco.core.runtime.IRuntime;
import org.jacoco.core.runtime.RuntimeData;
import org.jacoco.core.runtime.SystemPropertiesRuntime;
import org.objectweb.asm.tree.MethodNode;

/** A Java agent that puts JaCoCo's probes into the plugin's own classes as they load. */
public final class Jacoco implements ClassFileTransformer {
  private final IRuntime runtime = new SystemPropertiesRuntime();
  private final RuntimeData data = new RuntimeData();
  private final Map<String, ExecutionData> classes = new HashMap<>();
  private final OwnCode own = new OwnCode();
  private Class<?> plugin;

  /** Whether the plugin sets a time limit on other work, which a timer that fired early would cut short. */
  boolean racesTimers;

  public static void premain(String target, Instrumentation jvm) throws Exception {
    Jacoco agent = Harness.METER;
    agent.runtime.startup(agent.data);
    agent.own.include(target.replace('.', '/'));
    jvm.addTransformer(agent);
  }

  @Override
  public byte[] transform(ClassLoader loader, String name, Class<?> old, ProtectionDomain domain, byte[] bytes) {
    if (loader != Jacoco.class.getClassLoader() || !own.notice(name, domain, bytes)) {
      return null;
    }
    try {
      // JaCoCo goes first, since it knows a switch on a string by its exact instructions.
      return Operands.watch(new Instrumenter(runtime).instrument(ClockCalls.redirect(bytes), name));
    } catch (IOException unreadable) {
      return null; // Its lines are then reported as never reached.
    }
  }

  boolean owns(String className) {
    return own.loaded.contains(className.replace('.', '/'));
  }

  /** The constants in the plugin's code, and whether it reads the system's clock. */
  JsonNode survey(Class<?> made) throws IOException {
    plugin = made;
    Set<String> names = new TreeSet<>(own.loaded);
    own.reachable(plugin, Set.of()).keySet().forEach(method -> names.add(method.owner()));
    List<JsonNode> constants = new ArrayList<>();
    boolean readsClock = false;
    boolean usesRunData = false;
    for (String name : names) {
      byte[] bytes = OwnCode.bytes(name);
      constants.addAll(Constants.in(OwnCode.parse(bytes)));
      readsClock |= ClockCalls.redirect(bytes) != bytes;
      usesRunData |= new String(bytes, StandardCharsets.ISO_8859_1).contains("callbackContextData");
    }
    racesTimers = constants.stream().anyMatch(each -> each.get("use").asText().equals("member")
        && each.get("value").asText().matches("timeout|amb.*|takeUntil"));
    return Trace.object("constants", constants, "reads_clock", readsClock, "uses_run_data", usesRunData)
        .setAll(Twins.survey());
  }

  /** The probes that were hit since the last call, each as its class's name and its number. */
  List<String> takeProbes() {
    List<String> hit = new ArrayList<>();
    data.collect(
        type -> {
          classes.put(type.getName(), type);
          for (int i = 0; i < type.getProbes().length; i++) {
            if (type.getProbes()[i]) {
              hit.add(type.getName() + " " + i);
            }
          }
        },
        session -> {},
        true);
    return hit;
  }

  /** The plugin's lines, each with what these probes leave unreached there. */
  JsonNode reach(JsonNode probes) throws Exception {
    ExecutionDataStore store = new ExecutionDataStore();
    for (JsonNode probe : probes) {
      String[] place = probe.asText().split(" ");
      ExecutionData type = classes.get(place[0]);
      store.get(type.getId(), type.getName(), type.getProbes().length).getProbes()[Integer.parseInt(place[1])] = true;
    }
    Set<OwnCode.Method> entered = new HashSet<>();
    for (IClassCoverage type : analyse(store, own.loaded)) {
      for (IMethodCoverage method : type.getMethods()) {
        if (method.getMethodCounter().getCoveredCount() > 0 && !method.getName().equals("<clinit>")) {
          entered.add(key(type, method));
        }
      }
    }
    Map<OwnCode.Method, MethodNode> counted = own.reachable(plugin, entered);
    Dead dead = new Dead(counted, OwnCode.hooks(plugin));
    List<JsonNode> lines = new ArrayList<>();
    for (IClassCoverage type : analyse(store, counted.keySet().stream().map(OwnCode.Method::owner).toList())) {
      for (IMethodCoverage method : type.getMethods()) {
        if (counted.containsKey(key(type, method))) {
          addLines(type, method, dead, lines);
        }
      }
    }
    return Trace.JSON.valueToTree(lines);
  }

  private static void addLines(IClassCoverage type, IMethodCoverage method, Dead dead, List<JsonNode> lines) {
    String file = type.getSourceFileName() == null ? type.getName() : type.getSourceFileName();
    if (method.getFirstLine() < 0) { // It was compiled without line numbers.
      lines.add(line(file, 0, method.getInstructionCounter(), method.getBranchCounter(), new Dead.Count()));
      return;
    }
    for (int n = method.getFirstLine(); n <= method.getLastLine(); n++) {
      if (method.getLine(n).getStatus() != ICounter.EMPTY) {
        lines.add(line(file, n, method.getLine(n).getInstructionCounter(), method.getLine(n).getBranchCounter(), dead.at(key(type, method), n)));
      }
    }
  }

  private static JsonNode line(String file, int number, ICounter instructions, ICounter branches, Dead.Count dead) {
    boolean isWhole = instructions.getMissedCount() + branches.getMissedCount() == 0;
    // Where JaCoCo leaves out some of a line's steps, as in a `finally`, its counts cannot be set against ours.
    boolean restIsDead = !isWhole && instructions.getTotalCount() == dead.steps
        && instructions.getMissedCount() == dead.deadSteps && branches.getMissedCount() == dead.deadBranches;
    String missed = instructions.getCoveredCount() > 0 ? "a branch was never taken" : "never ran";
    return Trace.object("file", file, "number", number, "missed", isWhole || restIsDead ? "" : missed, "has_dead_code", restIsDead);
  }

  private static OwnCode.Method key(IClassCoverage type, IMethodCoverage method) {
    return new OwnCode.Method(type.getName(), method.getName() + method.getDesc());
  }

  private static Iterable<IClassCoverage> analyse(ExecutionDataStore store, Collection<String> classes)
      throws IOException {
    CoverageBuilder found = new CoverageBuilder();
    for (String name : new TreeSet<>(classes)) {
      new Analyzer(store, found).analyzeClass(ClockCalls.redirect(OwnCode.bytes(name)), name);
    }
    return found.getClasses();
  }
}
