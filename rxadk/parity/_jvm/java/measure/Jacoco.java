package rxadk.parity;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.lang.instrument.ClassFileTransformer;
import java.lang.instrument.Instrumentation;
import java.nio.charset.StandardCharsets;
import java.security.ProtectionDomain;
import java.util.ArrayList;
import java.util.Arrays;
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

/** A Java agent that puts JaCoCo's probes into the plugin's own classes as they load. */
public final class Jacoco implements Meter, ClassFileTransformer {
  /** A class's probes are numbered from `first`. */
  private record Probes(String name, int first, int count) {}

  private final IRuntime runtime = new SystemPropertiesRuntime();
  private final RuntimeData data = new RuntimeData();
  private final Map<Long, Probes> numbered = new HashMap<>();
  private final OwnCode own = new OwnCode();
  private int nextProbe;
  private Class<?> plugin;

  public static void premain(String target, Instrumentation jvm) throws Exception {
    Jacoco agent = new Jacoco();
    agent.runtime.startup(agent.data);
    agent.own.include(target.replace('.', '/'));
    jvm.addTransformer(agent);
    Harness.meter = agent;
  }

  @Override
  public byte[] transform(ClassLoader loader, String name, Class<?> old, ProtectionDomain domain, byte[] bytes) {
    if (loader != ClassLoader.getSystemClassLoader() || !own.notice(name, domain, bytes)) {
      return null;
    }
    try {
      // JaCoCo goes first, since it knows a switch on a string by its exact instructions.
      return Operands.watch(new Instrumenter(runtime).instrument(ClockCalls.redirect(bytes), name));
    } catch (IOException unreadable) {
      return null; // Its lines are then reported as never reached.
    }
  }

  @Override
  public JsonNode survey(Class<?> made) throws IOException {
    plugin = made;
    Set<String> classes = new TreeSet<>(own.loaded);
    own.reachable(plugin, Set.of()).forEach(method -> classes.add(method.owner()));
    List<JsonNode> constants = new ArrayList<>();
    boolean readsClock = false;
    boolean usesRunData = false;
    for (String name : classes) {
      byte[] bytes = OwnCode.bytes(name);
      constants.addAll(Constants.in(OwnCode.parse(bytes)));
      readsClock |= ClockCalls.redirect(bytes) != bytes;
      usesRunData |= new String(bytes, StandardCharsets.ISO_8859_1).contains("callbackContextData");
    }
    return Trace.object("constants", constants, "reads_clock", readsClock, "uses_run_data", usesRunData);
  }

  @Override
  public List<Integer> takeProbes() {
    List<Integer> hit = new ArrayList<>();
    data.collect(
        run -> {
          boolean[] probes = run.getProbes();
          if (numbered.putIfAbsent(run.getId(), new Probes(run.getName(), nextProbe, probes.length)) == null) {
            nextProbe += probes.length;
          }
          for (int i = 0; i < probes.length; i++) {
            if (probes[i]) {
              hit.add(numbered.get(run.getId()).first() + i);
            }
          }
        },
        session -> {},
        true);
    return hit;
  }

  @Override
  public List<List<String>> takeOperands() {
    return Operands.take();
  }

  @Override
  public JsonNode reach(JsonNode probes) throws IOException {
    ExecutionDataStore store = store(probes);
    Set<OwnCode.Method> entered = new HashSet<>();
    for (IClassCoverage type : analyse(store, own.loaded)) {
      for (IMethodCoverage method : type.getMethods()) {
        if (method.getMethodCounter().getCoveredCount() > 0 && !method.getName().equals("<clinit>")) {
          entered.add(key(type, method));
        }
      }
    }
    Set<OwnCode.Method> counted = own.reachable(plugin, entered);
    List<JsonNode> lines = new ArrayList<>();
    for (IClassCoverage type : analyse(store, counted.stream().map(OwnCode.Method::owner).toList())) {
      for (IMethodCoverage method : type.getMethods()) {
        if (counted.contains(key(type, method))) {
          addLines(type, method, lines);
        }
      }
    }
    return Trace.JSON.valueToTree(lines);
  }

  private static void addLines(IClassCoverage type, IMethodCoverage method, List<JsonNode> lines) {
    String file = type.getSourceFileName() == null ? type.getName() : type.getSourceFileName();
    if (method.getFirstLine() < 0) { // It was compiled without line numbers.
      lines.add(line(file, 0, method.getInstructionCounter(), method.getBranchCounter()));
      return;
    }
    for (int n = method.getFirstLine(); n <= method.getLastLine(); n++) {
      if (method.getLine(n).getStatus() != ICounter.EMPTY) {
        lines.add(line(file, n, method.getLine(n).getInstructionCounter(), method.getLine(n).getBranchCounter()));
      }
    }
  }

  private static JsonNode line(String file, int number, ICounter instructions, ICounter branches) {
    return Trace.object(
        "file", file,
        "number", number,
        "ran", instructions.getCoveredCount() > 0,
        "whole", instructions.getMissedCount() + branches.getMissedCount() == 0);
  }

  private static OwnCode.Method key(IClassCoverage type, IMethodCoverage method) {
    return new OwnCode.Method(type.getName(), method.getName() + method.getDesc());
  }

  private ExecutionDataStore store(JsonNode probes) {
    boolean[] hit = new boolean[nextProbe];
    probes.forEach(probe -> hit[probe.asInt()] = true);
    ExecutionDataStore store = new ExecutionDataStore();
    numbered.forEach(
        (id, of) ->
            store.put(
                new ExecutionData(id, of.name(), Arrays.copyOfRange(hit, of.first(), of.first() + of.count()))));
    return store;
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
