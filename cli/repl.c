#include "cli/app.h"
int run_repl(App *app UNUSED) { return 1; }
