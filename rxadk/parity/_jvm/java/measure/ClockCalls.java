package rxadk.parity;

import java.util.Set;
import org.objectweb.asm.ClassWriter;
import org.objectweb.asm.Handle;
import org.objectweb.asm.Opcodes;
import org.objectweb.asm.tree.AbstractInsnNode;
import org.objectweb.asm.tree.ClassNode;
import org.objectweb.asm.tree.InsnList;
import org.objectweb.asm.tree.InvokeDynamicInsnNode;
import org.objectweb.asm.tree.MethodInsnNode;
import org.objectweb.asm.tree.MethodNode;

/** Points a class's readings of the system's clock at {@link ScriptedClock}. */
final class ClockCalls {
  private static final String SCRIPTED = "rxadk/parity/ScriptedClock";
  private static final String CLOCK = "Ljava/time/Clock;";
  private static final Set<String> TWINNED =
      Set.of(
          "java/lang/System.currentTimeMillis()J",
          "java/lang/System.nanoTime()J",
          "java/lang/Thread.sleep(J)V",
          "java/time/Instant.now()Ljava/time/Instant;",
          "java/time/Clock.systemUTC()" + CLOCK,
          "java/time/Clock.systemDefaultZone()" + CLOCK,
          "java/time/Clock.system(Ljava/time/ZoneId;)" + CLOCK);

  /** The class with those calls replaced, or the very same bytes if it has none. */
  static byte[] redirect(byte[] bytes) {
    ClassNode type = OwnCode.parse(bytes);
    boolean changed = false;
    for (MethodNode method : type.methods) {
      for (AbstractInsnNode step : method.instructions.toArray()) {
        changed |= step instanceof MethodInsnNode call && redirect(call, method.instructions);
        changed |= step instanceof InvokeDynamicInsnNode reference && redirect(reference.bsmArgs);
      }
    }
    if (!changed) {
      return bytes;
    }
    ClassWriter writer = new ClassWriter(ClassWriter.COMPUTE_MAXS);
    type.accept(writer);
    return writer.toByteArray();
  }

  private static boolean redirect(MethodInsnNode call, InsnList code) {
    String signature = call.owner + "." + call.name + call.desc;
    if (TWINNED.contains(signature)) {
      call.owner = SCRIPTED;
    } else if (signature.equals("java/util/Date.<init>()V")) {
      code.insertBefore(call, scripted("currentTimeMillis", "()J"));
      call.desc = "(J)V";
    } else if (call.owner.startsWith("java/time/") && call.name.equals("now") && !call.desc.contains(CLOCK)) {
      String parameters = call.desc.substring(0, call.desc.indexOf(')') + 1); // Nothing, or a zone.
      code.insertBefore(call, scripted(parameters.equals("()") ? "systemDefaultZone" : "system", parameters + CLOCK));
      call.desc = "(" + CLOCK + ")" + call.desc.substring(parameters.length());
    } else {
      return false;
    }
    return true;
  }

  /** A method reference, such as Instant::now. */
  private static boolean redirect(Object[] arguments) {
    if (arguments.length > 1
        && arguments[1] instanceof Handle to
        && TWINNED.contains(to.getOwner() + "." + to.getName() + to.getDesc())) {
      arguments[1] = new Handle(to.getTag(), SCRIPTED, to.getName(), to.getDesc(), false);
      return true;
    }
    return false;
  }

  private static MethodInsnNode scripted(String name, String descriptor) {
    return new MethodInsnNode(Opcodes.INVOKESTATIC, SCRIPTED, name, descriptor, false);
  }
}
