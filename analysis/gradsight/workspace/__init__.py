"""All that the front ends may use, besides the plain data in `gradsight.results` and `source.spans`.

`snapshot` analyses, and `repair` and `fixing` run the probe. `environment`, `errors`, `files`, `rules`,
`settings` and `verdicts` are light, so the language server's own process can load them without the engine.
"""
