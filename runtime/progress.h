// On a terminal, shows that a step is still going once it has taken a second.
#pragma once

typedef struct Progress Progress;

Progress *progress_begin(const char *activity);
void progress_end(Progress *progress);
