#include "support/require.h"

#include "tutti.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

enum { EXIT_GAVE_UP = 99 };

void give_up(const char *file, int line, const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s:%d: %s (last error: %s)\n", file, line, text, tutti_last_error());
    _exit(EXIT_GAVE_UP);
}
