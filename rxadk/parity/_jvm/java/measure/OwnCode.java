package rxadk.parity;

import java.io.IOException;
import java.io.InputStream;
import java.net.URL;
import java.security.ProtectionDomain;
import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArraySet;
import org.objectweb.asm.ClassReader;
import org.objectweb.asm.Handle;
import org.objectweb.asm.Type;
import org.objectweb.asm.tree.AbstractInsnNode;
import org.objectweb.asm.tree.ClassNode;
import org.objectweb.asm.tree.InvokeDynamicInsnNode;
import org.objectweb.asm.tree.MethodInsnNode;
import org.objectweb.asm.tree.MethodNode;

/**
 * Which code is the plugin's own: every class in a folder of the classpath, and in a jar, the classes
 * that share a plugin's first two package names. ADK's own plugins have their package alone.
 */
final class OwnCode {
  /** `signature` is the name and the descriptor. */
  record Method(String owner, String signature) {}

  private static final String ADK = "com/google/adk/plugins/";
  private static final Set<String> FRAMEWORK = Set.of(ADK + "Plugin", ADK + "BasePlugin", ADK + "PluginManager");

  final Set<String> loaded = ConcurrentHashMap.newKeySet();
  private final Set<String> places = new CopyOnWriteArraySet<>(Set.of("file:"));

  void include(String name) {
    String url = url(name);
    if (url.startsWith("jar:") && !FRAMEWORK.contains(name)) {
      String[] path = name.split("/");
      int shared = Math.min(path.length - 1, name.startsWith("com/google/") ? path.length : 2);
      String packages = shared == 0 ? "" : String.join("/", Arrays.copyOf(path, shared)) + "/";
      places.add(url.substring(0, url.indexOf("!/") + 2) + packages);
    }
  }

  /** Takes note of a class that is loading, and says whether it is the plugin's own. */
  boolean notice(String name, ProtectionDomain domain, byte[] bytes) {
    if (name == null || domain == null || domain.getCodeSource() == null || name.startsWith("org/objectweb/")) {
      return false;
    }
    ClassReader header = new ClassReader(bytes);
    boolean isPlugin = FRAMEWORK.contains(header.getSuperName()) || List.of(header.getInterfaces()).contains(ADK + "Plugin");
    if (isPlugin) {
      include(name);
    }
    String source = String.valueOf(domain.getCodeSource().getLocation());
    boolean owned = owns(name, (source.endsWith("/") ? source : "jar:" + source + "!/") + name);
    if (owned) {
      loaded.add(name);
    }
    return owned;
  }

  private boolean owns(String name, String url) {
    if (name.startsWith("rxadk/parity/") || FRAMEWORK.contains(name)) {
      return false;
    }
    for (String place : places) {
      if (url.startsWith(place)) {
        return true;
      }
    }
    return false;
  }

  /** The hooks, the methods in `entered`, and every own method that those call or pass on. Each has a new copy of its code. */
  Map<Method, MethodNode> reachable(Class<?> plugin, Set<Method> entered) throws IOException {
    Deque<Method> waiting = new ArrayDeque<>(entered);
    waiting.addAll(hooks(plugin));
    Map<String, ClassNode> parsed = new HashMap<>();
    Set<Method> seen = new HashSet<>();
    Map<Method, MethodNode> found = new HashMap<>();
    while (!waiting.isEmpty()) {
      Method next = waiting.pop();
      ClassNode type = seen.add(next) ? ownClass(next.owner(), parsed) : null;
      if (type == null) {
        continue;
      }
      MethodNode body = type.methods.stream().filter(m -> next.signature().equals(m.name + m.desc)).findAny().orElse(null);
      if (body == null) {
        waiting.add(new Method(type.superName, next.signature()));
        type.interfaces.forEach(inherited -> waiting.add(new Method(inherited, next.signature())));
        continue;
      }
      found.put(next, body);
      body.instructions.forEach(step -> waiting.addAll(usedBy(step)));
      if (body.name.equals("<init>") && type.outerClass != null) { // An anonymous class is a callback.
        type.methods.forEach(method -> waiting.add(new Method(type.name, method.name + method.desc)));
      }
    }
    return found;
  }

  static List<Method> hooks(Class<?> plugin) {
    return PluginMaker.hooks(plugin).stream()
        .map(hook -> new Method(Type.getInternalName(hook.getDeclaringClass()), hook.getName() + Type.getMethodDescriptor(hook)))
        .toList();
  }

  static List<Method> usedBy(AbstractInsnNode step) {
    if (step instanceof InvokeDynamicInsnNode lambda) {
      return Arrays.stream(lambda.bsmArgs).filter(Handle.class::isInstance).map(Handle.class::cast)
          .map(target -> new Method(target.getOwner(), target.getName() + target.getDesc())).toList();
    }
    return step instanceof MethodInsnNode call ? List.of(new Method(call.owner, call.name + call.desc)) : List.of();
  }

  private ClassNode ownClass(String name, Map<String, ClassNode> parsed) throws IOException {
    if (!parsed.containsKey(name)) {
      parsed.put(name, owns(name, url(name)) ? parse(bytes(name)) : null);
    }
    return parsed.get(name);
  }

  private static String url(String name) {
    URL found = OwnCode.class.getResource("/" + name + ".class");
    return found == null ? "" : found.toString();
  }

  static byte[] bytes(String name) throws IOException {
    try (InputStream file = OwnCode.class.getResourceAsStream("/" + name + ".class")) {
      return file.readAllBytes();
    }
  }

  static ClassNode parse(byte[] bytes) {
    ClassNode type = new ClassNode();
    new ClassReader(bytes).accept(type, 0);
    return type;
  }
}
