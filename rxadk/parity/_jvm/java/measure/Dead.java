package rxadk.parity;

import static org.objectweb.asm.Opcodes.*;

import java.util.*;
import java.util.stream.IntStream;
import org.objectweb.asm.Handle;
import org.objectweb.asm.tree.*;
import org.objectweb.asm.tree.analysis.*;
import org.slf4j.LoggerFactory;
import org.slf4j.event.Level;

/**
 * Finds the branches that no scenario can take: behind a test of a logger's level, or for null where ADK never gives one.
 * It works on a copy of the code, and in doubt it takes a branch for live.
 */
final class Dead extends SourceInterpreter {
  /** Of one line of one method. */
  static final class Count {
    int steps, deadSteps, deadBranches;
  }

  private static final String NEVER_NULL = "java/lang/(String\\.(trim|strip|substring|to...erCase|replace.*|format|join)|StringBuilder\\.toString)"
      + "|(java/util/|com/google/common/collect/Immutable)(List|Map|Set)\\.(of|copyOf)|java/util/Collections\\.empty.*"
      + "|java/util/Optional\\.(get|orElseThrow)|com/google/adk/(?!events/Event\\.(id|invocationId)).*\\.(invocationContext|invocationId|state|session"
      + "|sessionId|userId|appName|id|agent|agentName|name|actions|eventActions|stateDelta|build|tools|callbackContextData|runConfig)";
  /** Nor do these hold a null. */
  private static final String FULL = "com/google/(adk|genai)/.*\\.(parts|contents|events|functionCalls|functionResponses)|(java/util/|com/google/common/collect/Immutable)List\\.of";
  private static final String TAKES_OUT = "(java/util/|com/google/common/collect/Immutable)(Optional|List|Iterator)\\.(get|orElse|iterator|next)";
  private static final int DEEPEST = 12;

  private final Map<OwnCode.Method, MethodNode> methods;
  private final List<OwnCode.Method> hooks;
  private final Map<AbstractInsnNode, List<? extends SourceValue>> operands = new HashMap<>();
  private final Map<AbstractInsnNode, OwnCode.Method> parameters = new HashMap<>();
  private final Map<OwnCode.Method, Map<Integer, Count>> counts = new HashMap<>();
  private final Map<AbstractInsnNode, Count> lines = new HashMap<>();
  private OwnCode.Method current;
  private int parameter;

  /** `methods` are all that the hooks reach, so every call that matters is among them. */
  Dead(Map<OwnCode.Method, MethodNode> methods, List<OwnCode.Method> hooks) throws AnalyzerException {
    super(ASM9);
    this.methods = methods;
    this.hooks = hooks;
    methods.forEach((name, body) -> {
      Count line = new Count();
      for (AbstractInsnNode step : body.instructions) {
        line = step instanceof LineNumberNode number ? at(name, number.line) : line;
        line.steps += step.getOpcode() < 0 ? 0 : 1;
        lines.put(step, line);
      }
    });
    while (prune()) {} // `a == null ? null : a.b()` is never null once its first arm has gone.
  }

  Count at(OwnCode.Method method, int line) {
    return counts.computeIfAbsent(method, none -> new HashMap<>()).computeIfAbsent(line, none -> new Count());
  }

  private boolean prune() throws AnalyzerException {
    operands.clear();
    for (OwnCode.Method name : methods.keySet()) {
      current = name;
      parameter = 0;
      AbstractInsnNode[] steps = methods.get(name).instructions.toArray();
      Frame<SourceValue>[] frames = new Analyzer<>(this).analyze(name.owner(), methods.get(name));
      for (int i = 0; i < steps.length; i++) {
        if (frames[i] != null) {
          operands.putIfAbsent(steps[i], IntStream.range(0, frames[i].getStackSize()).mapToObj(frames[i]::getStack).toList());
        } else if (steps[i].getOpcode() >= 0 && lines.containsKey(steps[i])) {
          Count line = lines.remove(steps[i]);
          line.deadSteps++;
          line.deadBranches += steps[i] instanceof JumpInsnNode && steps[i].getOpcode() != GOTO ? 2 : 0;
        }
      }
    }
    boolean changed = false;
    for (MethodNode body : methods.values()) {
      for (AbstractInsnNode step : body.instructions.toArray()) {
        if (step instanceof JumpInsnNode test && operands.containsKey(test) && jumps(test) instanceof Boolean jumps) {
          lines.get(test).deadBranches++;
          body.instructions.insertBefore(test, new InsnNode(POP));
          body.instructions.set(test, jumps ? new JumpInsnNode(GOTO, test.label) : new InsnNode(NOP));
          changed = true;
        }
      }
    }
    return changed;
  }

  /** True if it always does, false if it never does, and otherwise null. */
  private Object jumps(JumpInsnNode test) {
    int code = test.getOpcode();
    if (code == IFNULL || code == IFNONNULL) {
      return isThere(operands.get(test).get(operands.get(test).size() - 1), false, 0) ? (Object) (code == IFNONNULL) : null;
    } else if ((code == IFEQ || code == IFNE) && test.getPrevious() instanceof MethodInsnNode call
        && call.owner.equals("org/slf4j/Logger") && call.name.matches("is.+Enabled")) {
      boolean isOn = LoggerFactory.getLogger("").isEnabledForLevel(Level.valueOf(call.name.replaceAll("^is|Enabled$", "").toUpperCase(Locale.ROOT)));
      return isOn == (code == IFNE);
    }
    return null;
  }

  /** Whether it is never null. If `full`, nor is anything in it. */
  private boolean isThere(SourceValue value, boolean full, int depth) {
    return depth < DEEPEST && !value.insns.isEmpty() && value.insns.stream().allMatch(source -> gives(source, full, depth + 1));
  }

  private boolean gives(AbstractInsnNode source, boolean full, int depth) {
    OwnCode.Method method = parameters.get(source);
    if (method != null) {
      int index = ((VarInsnNode) source).var;
      List<AbstractInsnNode> calls = operands.keySet().stream().filter(step -> calls(step, method)).toList();
      // A library may call any other method, and gives a lambda the arguments that it does not capture.
      boolean isOnlyOurs = (methods.get(method).access & (ACC_PRIVATE | ACC_STATIC)) != 0 && !calls.isEmpty();
      return (hooks.contains(method) ? !full : isOnlyOurs)
          && calls.stream().map(operands::get).allMatch(given -> index < given.size() && isThere(given.get(index), full, depth));
    } else if (source instanceof MethodInsnNode call) {
      String name = call.owner + "." + call.name;
      boolean isOptional = call.owner.matches("com/google/(adk|genai)/.*") && call.desc.endsWith(")Ljava/util/Optional;");
      List<? extends SourceValue> given = operands.get(call);
      return name.matches(FULL) || !full && (isOptional || name.matches(NEVER_NULL))
          || !full && name.equals("java/util/Optional.orElse") && isThere(given.get(1), false, depth)
          || name.matches(TAKES_OUT) && given.stream().limit(call.name.equals("get") ? 1 : 2).allMatch(each -> isThere(each, true, depth));
    }
    boolean isJoined = source instanceof InvokeDynamicInsnNode join && join.name.equals("makeConcatWithConstants");
    return !full && (isJoined || source.getOpcode() == LDC || source.getOpcode() == NEW);
  }

  private static boolean calls(AbstractInsnNode step, OwnCode.Method method) {
    return OwnCode.usedBy(step).stream().anyMatch(each -> each.signature().equals(method.signature()));
  }

  // A value's sources are the steps that made it, however it was then stored, copied or cast.

  @Override
  public SourceValue newParameterValue(boolean isInstance, int local, org.objectweb.asm.Type type) {
    AbstractInsnNode source = new VarInsnNode(ALOAD, parameter++);
    parameters.put(source, current);
    return new SourceValue(type.getSize(), source);
  }

  @Override
  public SourceValue newExceptionValue(TryCatchBlockNode block, Frame<SourceValue> frame, org.objectweb.asm.Type type) {
    return new SourceValue(1, block.handler);
  }

  @Override
  public SourceValue copyOperation(AbstractInsnNode step, SourceValue value) {
    return value;
  }

  @Override
  public SourceValue unaryOperation(AbstractInsnNode step, SourceValue value) {
    return step.getOpcode() == CHECKCAST ? value : super.unaryOperation(step, value);
  }

  @Override
  public SourceValue naryOperation(AbstractInsnNode step, List<? extends SourceValue> values) {
    operands.put(step, values);
    return super.naryOperation(step, values);
  }
}
