"""The named models. Each has a configuration type and a build function, which `flowop.models.registry` lists."""
