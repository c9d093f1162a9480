"""The compiler's client, the launcher, tensor layouts and settings. It knows no operation."""
