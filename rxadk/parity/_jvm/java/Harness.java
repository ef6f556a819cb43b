package rxadk.parity;

import com.fasterxml.jackson.core.json.JsonWriteFeature;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectWriter;
import com.google.adk.Version;
import com.google.adk.agents.RunConfig;
import com.google.adk.plugins.Plugin;
import com.google.adk.runner.Runner;
import com.google.adk.sessions.BaseSessionService;
import com.google.adk.sessions.Session;
import com.google.common.collect.Maps;
import com.google.genai.types.Content;
import io.reactivex.rxjava3.core.Completable;
import io.reactivex.rxjava3.core.Single;
import io.reactivex.rxjava3.exceptions.CompositeException;
import io.reactivex.rxjava3.observers.TestObserver;
import io.reactivex.rxjava3.plugins.RxJavaPlugins;
import java.io.BufferedReader;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.TimeUnit;

/**
 * Plays scenarios on ADK Java, for as long as its input lasts. It reads one JSON request a line and
 * writes one reply a line: _jvm/process.py is the other end. The Python twin is _player/play.py.
 */
public final class Harness {
  static final Jacoco METER = new Jacoco();

  public static void main(String[] args) throws Exception {
    BufferedReader in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    PrintStream out = System.out;
    // What a plugin reads or prints must not mix with the requests and replies.
    System.setIn(InputStream.nullInputStream());
    System.setOut(System.err);
    try {
      serve(in, out);
    } catch (Throwable failure) {
      failure.printStackTrace();
      System.exit(1);
    }
    System.exit(0); // A plugin's thread pool would keep the JVM alive.
  }

  /** The first line says which plugin is under test. An empty line ends the requests. */
  public static void serve(BufferedReader in, PrintStream out) throws Exception {
    RxJavaPlugins.setErrorHandler(Throwable::printStackTrace);
    RxJavaPlugins.setComputationSchedulerHandler(Waits::new);
    RxJavaPlugins.setIoSchedulerHandler(Waits::new);
    ObjectWriter ascii = Trace.JSON.writer().with(JsonWriteFeature.ESCAPE_NON_ASCII).without(JsonWriteFeature.WRITE_NAN_AS_STRINGS);
    JsonNode subject = Trace.JSON.readTree(in.readLine());
    for (String line; (line = in.readLine()) != null && !line.isEmpty(); ) {
      out.println("\nrxadk-reply " + ascii.writeValueAsString(reply(Trace.JSON.readTree(line), subject)));
      out.flush();
    }
  }

  private static JsonNode reply(JsonNode request, JsonNode subject) throws Exception {
    if (request.has("reach")) {
      return Trace.object("lines", METER.reach(request.get("reach")));
    }
    Trace trace = Logs.trace = new Trace();
    ScriptedClock.start = request.get("start").asLong();
    ScriptedClock.elapsed = 0;
    ScriptedClock.replacesSystem = request.get("scripted_clock").asBoolean();
    ScriptedError.refusal = null;
    Twins.choose(request);
    Plugin plugin = subject.isNull() ? null : PluginMaker.create(subject, trace);
    METER.takeProbes(); // Making the plugin is not one of its hooks.
    Operands.take();
    if (!request.has("play")) {
      if (request.get("logs").asBoolean()) {
        Logs.listenToTheJdk();
      }
      return Trace.object(
          // Read by reflection because the compiler would copy the constant into this class.
          "version", Version.class.getField("JAVA_ADK_VERSION").get(null),
          "hooks", plugin == null ? List.of() : PluginMaker.hooks(plugin.getClass()).stream().map(Hooks::name).toList(),
          "getters", plugin == null ? Map.of() : Maps.transformValues(Getters.of(plugin.getClass()), m -> m.getParameterCount() > 0),
          "shapes", StandIn.SHAPES,
          "arguments", PluginMaker.arguments(),
          "survey", plugin == null ? Map.of() : METER.survey(plugin.getClass()));
    }
    boolean isAlone = plugin == null || request.get("alone").asBoolean();
    if (isAlone) {
      trace.lines.removeAll(); // The constructor's calls of stand-ins would pass for a difference of the runtimes.
    }
    play(request.get("play"), isAlone ? null : new TracedPlugin(plugin, request, trace).asPlugin(), trace);
    return Trace.object("probes", METER.takeProbes(), "operands", Operands.take(), "refusal", ScriptedError.refusal)
        .set("lines", trace.lines);
  }

  private static void play(JsonNode scenario, Plugin subject, Trace trace) {
    Agents agents = new Agents(trace);
    trace.standIns = scenario.get("stand_ins");
    Stage stage = new Stage(trace);
    List<Plugin> plugins = new ArrayList<>(List.of(stage));
    List<Plugin> behind = new ArrayList<>(subject == null ? List.of() : List.of(subject));
    scenario.get("plugins").forEach(each -> (each.get("ahead").asBoolean() ? plugins : behind).add(Hooks.plugin(each, trace)));
    plugins.addAll(behind);
    BaseSessionService store = Stores.sessions(trace);
    Runner runner =
        Runner.builder()
            .appName("app")
            .agent(agents.agent(scenario.get("agent")))
            .sessionService(store)
            .artifactService(Stores.artifacts(trace))
            .memoryService(Stores.memory(trace))
            .plugins(plugins)
            .build();
    RunConfig config = config(scenario);
    for (JsonNode message : scenario.get("messages")) {
      String user = message.get("user").asText();
      String session = message.get("session").asText();
      if (store.getSession("app", user, session, Optional.empty()).isEmpty().blockingGet()) {
        store.createSession("app", user, Trace.map(scenario.get("state")), session).blockingGet();
      }
      ScriptedClock.elapsed += Trace.delayOf(message);
      stage.request = message.get("request");
      finish(
          trace,
          "end",
          Single.fromCallable(() -> Trace.SCRIPT.treeToValue(message.get("content"), Content.class))
              .flatMapPublisher(said -> runner.runAsync(user, session, said, config, Trace.map(message.get("state_delta"))))
              .doOnNext(event -> trace.add("emit", "event", Trace.event(event)))
              .ignoreElements());
      Session stored = store.getSession("app", user, session, Optional.empty()).blockingGet();
      List<JsonNode> events = stored.events().stream().map(Trace::event).toList();
      trace.add("session", "of", user + "/" + session, "state", Twins.state(stored.state()), "events", events);
    }
    finish(trace, "closed", runner.close());
  }

  private static RunConfig config(JsonNode scenario) {
    RunConfig.Builder config =
        RunConfig.builder().setMaxLlmCalls(scenario.get("max_llm_calls").asInt());
    if (scenario.get("streaming").asBoolean()) {
      config.setStreamingMode(RunConfig.StreamingMode.SSE);
    }
    if (scenario.get("tools_in_turn").asBoolean()) {
      config.setToolExecutionMode(RunConfig.ToolExecutionMode.SEQUENTIAL);
    }
    return config.build();
  }

  /** Subscribes, then lets every scripted delay pass, including those that outlive the work. */
  private static void finish(Trace trace, String ending, Completable work) {
    TestObserver<Void> observer =
        work.doOnEvent(error -> trace.add(ending, "errors", messages(error))).test();
    trace.clock.advanceTimeBy(365, TimeUnit.DAYS);
    observer.dispose();
  }

  private static List<String> messages(Throwable error) {
    if (error instanceof CompositeException several) {
      return several.getExceptions().stream().flatMap(e -> messages(e).stream()).toList();
    }
    return error == null ? List.of() : List.of(Trace.message(error));
  }
}
