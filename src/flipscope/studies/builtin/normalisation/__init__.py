"""Whether attention or a layer norm on the token makes transformers less sensitive."""
