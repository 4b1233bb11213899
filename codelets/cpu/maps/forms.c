#include "codelets/cpu/maps/forms.h"

/* clang-format off */
#define ZERO "zeroinitializer"
#define APPLY(operation) "$r = " operation " $T $a, $b\n"
#define COMPARE(test) "$r.m = " test " $T $a, $b\n"
#define INTRINSIC(to, name) to " = call $T @llvm." name ".$I($T $a)\n"
#define DECLARE(name) "declare $T @llvm." name ".$I($T)\n"
/* to = p `test` q ? yes : no */
#define PICK(to, test, p, q, yes, no) \
    to ".if = " test " $T " p ", " q "\n" to " = select $M " to ".if, $T " yes ", $T " no "\n"
#define INTEGER_PICK(to, test, p, q) PICK(to, "icmp $s" test, p, q, p, q)
/* SCALAR_MIN or SCALAR_MAX. The first pick is one instruction, and gives q if either is NaN. */
#define REAL_PICK(to, test, p, q) \
    PICK(to ".plain", "fcmp o" test, p, q, p, q) PICK(to, "fcmp uno", p, p, p, to ".plain")

/* These repeat the expressions of base/scalar.h, and the tests compare their bits. */
static const struct {
    const char *real, *integer;
} forms[SCALAR_COUNT] = {
    [SCALAR_ADD] = {APPLY("fadd"), APPLY("add")},
    [SCALAR_SUB] = {APPLY("fsub"), APPLY("sub")},
    [SCALAR_MUL] = {APPLY("fmul"), APPLY("mul")},
    [SCALAR_DIV] = {APPLY("fdiv")},
    [SCALAR_CHAIN] = {"$r.product = fmul $T $a, $b\n"
                      PICK("$r", "fcmp oeq", "$a", ZERO, ZERO, "$r.product")},
    [SCALAR_NEG] = {"$r = fneg $T $a\n", "$r = sub $T " ZERO ", $a\n"},
    [SCALAR_ABS] = {INTRINSIC("$r", "fabs")},
    [SCALAR_SIGN] = {"$r.minus = fneg $T $1\n"
                     PICK("$r.low", "fcmp olt", "$a", ZERO, "$r.minus", "$a")
                     PICK("$r", "fcmp ogt", "$a", ZERO, "$1", "$r.low")},
    [SCALAR_FLOOR] = {INTRINSIC("$r", "floor")},
    [SCALAR_CEIL] = {INTRINSIC("$r", "ceil")},
    [SCALAR_ROUND] = {INTRINSIC("$r", "rint")},
    [SCALAR_SQRT] = {INTRINSIC("$r", "sqrt")},
    [SCALAR_NORM_ROOT] = {INTRINSIC("$r", "sqrt")},
    [SCALAR_RSQRT] = {INTRINSIC("$r.root", "sqrt") "$r = fdiv $T $1, $r.root\n"},
    [SCALAR_RELU] = {PICK("$r", "fcmp olt", "$a", ZERO, ZERO, "$a"),
                     INTEGER_PICK("$r", "gt", "$a", ZERO)},
    [SCALAR_MIN] = {REAL_PICK("$r", "lt", "$a", "$b"), INTEGER_PICK("$r", "lt", "$a", "$b")},
    [SCALAR_MAX] = {REAL_PICK("$r", "gt", "$a", "$b"), INTEGER_PICK("$r", "gt", "$a", "$b")},
    [SCALAR_CLIP] = {REAL_PICK("$r.high", "gt", "$a", "$b") REAL_PICK("$r", "lt", "$r.high", "$c"),
                     INTEGER_PICK("$r.high", "gt", "$a", "$b")
                     INTEGER_PICK("$r", "lt", "$r.high", "$c")},
    [SCALAR_EQUAL] = {COMPARE("fcmp oeq"), COMPARE("icmp eq")},
    [SCALAR_NOT_EQUAL] = {COMPARE("fcmp une"), COMPARE("icmp ne")},
    [SCALAR_LESS] = {COMPARE("fcmp olt"), COMPARE("icmp $slt")},
    [SCALAR_LESS_EQUAL] = {COMPARE("fcmp ole"), COMPARE("icmp $sle")},
    [SCALAR_AND] = {NULL, APPLY("and")},
    [SCALAR_OR] = {NULL, APPLY("or")},
    [SCALAR_XOR] = {NULL, APPLY("xor")},
};

const char form_declarations[] =
    DECLARE("fabs") DECLARE("sqrt") DECLARE("floor") DECLARE("ceil") DECLARE("rint");
/* clang-format on */

#define CONVERT(operation) "$r = " operation " $T $a to $R\n"

static const char *cast_form(weft_dtype to, weft_dtype from)
{
    if (!dtype_in(to, DTYPES_ANY) || !dtype_in(from, DTYPES_ANY))
        return NULL;
    bool is_real = dtype_in(from, DTYPES_REAL), is_signed = dtype_in(from, DTYPES_SIGNED);
    if (to == WEFT_BOOL)
        return is_real ? "$r.m = fcmp une $T $a, " ZERO "\n" : "$r.m = icmp ne $T $a, " ZERO "\n";
    if (dtype_in(to, DTYPES_REAL) != is_real)
        return is_real ? NULL : CONVERT("$sitofp");
    if (weft_dtype_size(to) == weft_dtype_size(from))
        return CONVERT("bitcast");
    if (weft_dtype_size(to) < weft_dtype_size(from))
        return is_real ? CONVERT("fptrunc") : CONVERT("trunc");
    return is_real ? CONVERT("fpext") : is_signed ? CONVERT("sext") : CONVERT("zext");
}

const char *instruction_form(const nest *nest, const instruction *instruction, int64_t vector_bytes)
{
    scalar_id function = instruction->function;
    weft_dtype from = nest_value_dtype(nest, instruction->arguments[0]);
    if (function == SCALAR_WHERE)
        return "$r = select $M $a.m, $T $b, $T $c\n";
    if (function == SCALAR_CAST)
        return cast_form(instruction->dtype, from);
    /* SSE2 cannot round, and LLVM would call libm for each lane. */
    bool rounds = function == SCALAR_FLOOR || function == SCALAR_CEIL || function == SCALAR_ROUND;
    if ((rounds && vector_bytes == 16) || !dtype_in(from, DTYPES_ANY))
        return NULL;
    return dtype_in(from, DTYPES_REAL) ? forms[function].real : forms[function].integer;
}

const char *mask_form(scalar_id function)
{
    static const char *const on_masks[SCALAR_COUNT] = {[SCALAR_AND] = "$r.m = and $M $a.m, $b.m\n",
                                                       [SCALAR_OR] = "$r.m = or $M $a.m, $b.m\n",
                                                       [SCALAR_XOR] = "$r.m = xor $M $a.m, $b.m\n"};
    return on_masks[function];
}
