"""Public data sets, which `invariscope data` downloads from where their authors published them."""
