package com.acme;

import com.google.adk.agents.InvocationContext;
import com.google.genai.types.Content;
import com.google.genai.types.Part;
import io.reactivex.rxjava3.core.Maybe;

/** Its port is in test_command.py. */
public class Greeter implements com.google.adk.plugins.Plugin {
  private final String text;

  private Greeter(String text) {
    this.text = text;
  }

  public static Greeter of(String text, int times) {
    return new Greeter(text.repeat(times));
  }

  public String getName() {
    return "greeter";
  }

  public Maybe<Content> onUserMessageCallback(InvocationContext run, Content message) {
    System.out.println("noise from Java");
    return Maybe.just(Content.fromParts(Part.fromText(text)));
  }
}
