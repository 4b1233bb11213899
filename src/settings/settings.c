#include "src/settings/settings.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool is_within(const setting_entry *entry, double number)
{
    return number >= entry->least && number <= entry->most;
}

static bool parse_integer(const setting_entry *entry, const char *text, int64_t *integer)
{
    char *end = NULL;
    errno = 0;
    *integer = strtoll(text, &end, 10);
    return !*end && !errno && is_within(entry, (double)*integer);
}

/* The host program's locale may have another decimal point, so this reads in the C locale. */
static bool parse_real(const setting_entry *entry, const char *text, double *real)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0); /* static in glibc and musl */
    if (!plain)
        return false;
    char *end = NULL;
    *real = strtod_l(text, &end, plain);
    freelocale(plain);
    return !*end && is_within(entry, *real);
}

/* Reads digits with an optional point, but no sign or exponent. Returns the rest of the text. */
static const char *parse_decimal(const char *text, double *value)
{
    for (*value = 0; isdigit((unsigned char)*text); text++)
        *value = *value * 10 + (*text - '0');
    if (*text != '.')
        return text;
    double scale = 1;
    for (text++; isdigit((unsigned char)*text); text++) {
        *value = *value * 10 + (*text - '0');
        scale *= 10;
    }
    *value /= scale;
    return text;
}

static bool parse_size(const setting_entry *entry, const char *text, size_t *size)
{
    static const char units[] = "KMGT";
    double bytes = 0;
    const char *rest = parse_decimal(text, &bytes);
    const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    if (unit) {
        bytes *= (double)(INT64_C(1024) << (10 * (unit - units)));
        rest += strcasecmp(rest + 1, "iB") ? 1 : 2;
    }
    if ((*rest && strcasecmp(rest, "B") != 0) || !is_within(entry, bytes))
        return false;
    *size = (size_t)bytes;
    return true;
}

static bool parse(const setting_entry *entry, const char *text, setting_value *value)
{
    if (!*text && entry->type != SETTING_PATH)
        return false;
    switch (entry->type) {
    case SETTING_SWITCH:
        value->is_on = !strcmp(text, "on");
        return value->is_on || !strcmp(text, "off");
    case SETTING_INTEGER:
        return parse_integer(entry, text, &value->integer);
    case SETTING_DIGITS:
        return isdigit((unsigned char)*text) && parse_integer(entry, text, &value->integer);
    case SETTING_SIZE:
        return parse_size(entry, text, &value->size);
    case SETTING_REAL:
        return parse_real(entry, text, &value->real);
    case SETTING_CHOICE:
        for (value->choice = 0; entry->choices[value->choice]; value->choice++)
            if (!strcmp(text, entry->choices[value->choice]))
                return true;
        return false;
    default:
        value->text = text;
        return entry->type == SETTING_TEXT || strlen(text) < PATH_MAX;
    }
}

size_t setting_bytes(setting_type type)
{
    static const size_t sizes[SETTING_TEXT + 1] = {
        [SETTING_SWITCH] = sizeof(bool),    [SETTING_INTEGER] = sizeof(int64_t),
        [SETTING_DIGITS] = sizeof(int64_t), [SETTING_SIZE] = sizeof(size_t),
        [SETTING_REAL] = sizeof(double),    [SETTING_CHOICE] = sizeof(int),
    };
    return sizes[type];
}

const setting_entry *setting_find(const setting_entry *table, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (!strcmp(table[i].name, name))
            return &table[i];
    return NULL;
}

weft_error *setting_apply(const setting_entry *entry, void *target, const char *text)
{
    void *field = (char *)target + entry->offset;
    setting_value value = {0};
    weft_code code = WEFT_OK;
    if (!parse(entry, text, &value))
        code = WEFT_INVALID;
    else if (entry->store)
        code = entry->store(target, field, value);
    else if (entry->type == SETTING_PATH)
        memcpy(field, text, strlen(text) + 1);
    else
        memcpy(field, &value, setting_bytes(entry->type));
    if (code == WEFT_INVALID)
        return weft_error_create(code, "%s: expected %s, got '%s'", entry->name, entry->expected,
                                 text);
    return code ? weft_error_create(code, "out of memory") : NULL;
}
