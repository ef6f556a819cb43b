package com.acme;

import com.google.adk.agents.InvocationContext;
import com.google.adk.plugins.Plugin;
import com.google.genai.types.Content;
import com.google.genai.types.Part;
import io.reactivex.rxjava3.core.Maybe;

@lombok.Getter
@lombok.RequiredArgsConstructor
@lombok.extern.slf4j.Slf4j
public class Greeter implements Plugin {
  private final String name;

  @Override
  public Maybe<Content> onUserMessageCallback(InvocationContext run, Content message) {
    log.info("Greeting {}", run.userId());
    return Maybe.just(Content.fromParts(Part.fromText("Hello from " + getName())));
  }
}
