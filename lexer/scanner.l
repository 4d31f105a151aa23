/* The scanner. A probe is one token and white space ends a fetch, so each part of a clause has a
 * start condition of its own: INITIAL between clauses, HEAD after a probe, CODE for the rest. */
%option reentrant noyywrap nounput nodefault never-interactive 8bit warn
%option extra-type="Scan *"
%x HEAD CODE

%{
#include "grammar.h"
#include "lexer/scan.h"

#define YY_USER_ACTION \
    if (yyextra->failed) \
        return 0; \
    yyextra->start = yyextra->end; \
    yyextra->end += yyleng;

#define ADD(kind) scan_add(yyextra, kind)
#define ASSIGN(operator) ADD(T_COMPOUND)->number = (operator)
#define KEEP(count) (yyextra->end = yyextra->start + (count)); yyless(count)
#define ENTER(what) (yyextra->enclosure = (what), yyextra->depth = 0, BEGIN(CODE))
#define AT_TOP_OF(what) (yyextra->enclosure == (what) && !yyextra->depth)
#define END_FETCH() { KEEP(0); ADD(T_FETCH_END); BEGIN(HEAD); }
%}

SPACE    [ \t\r\f\v]
BLANK    [ \t\r\f\v\n]
NAME     [A-Za-z_][A-Za-z0-9_]*
STRING   \"([^"\\\n]|\\.)*\"
COMMENT  "//".*|"/*"([^*]|"*"+[^*/])*"*"+"/"
FIRST    [^ \t\r\f\v\n,;{}"/:=#()\\\0]
REST     [^ \t\r\f\v\n,;{"\\\0]|{STRING}

%%

%{
    if (yyextra->enclosure == IN_STATEMENTS)
        BEGIN(CODE);
%}

<CODE>{BLANK}|\\\n|{COMMENT}            { if (AT_TOP_OF(IN_FETCH)) END_FETCH()
                                          else if (*yytext == '/') ADD(T_COMMENT); }
<INITIAL,HEAD>{COMMENT}                 ADD(T_COMMENT);
<*>"/*"                                 scan_fail(yyextra, "this comment is never closed");

{BLANK}+|\\\n                           ;
"#!".*                                  ADD(T_COMMENT);
"#"(.|\\\n)*                            ADD(T_C_TEXT);
("struct"|"union"|"enum"|"typedef")/({BLANK}|"{") {
                                          for (size_t n = scan_c_definition(yyextra); n; n--)
                                              input(yyscanner); }
"config"/{BLANK}*"="                    { ADD(T_CONFIG); ENTER(IN_BLOCK); }
"macro"/{BLANK}                         { ADD(T_MACRO); ENTER(IN_BLOCK); }
"fn"/{BLANK}                            { ADD(T_FN); ENTER(IN_BLOCK); }
"import"/({BLANK}|\")                   { ADD(T_IMPORT); ENTER(IN_DECLARATION); }
"let"/{BLANK}                           { ADD(T_LET); ENTER(IN_DECLARATION); }
{NAME}"="                               ADD(T_LABEL)->text = arena_strndup(yyextra->arena, yytext, yyleng - 1);
"pmu:"[^/ \t\n]+"/"[^/ \t\n]*"/"{REST}* |
({FIRST}|{STRING})+(":"{REST}*)?        { ADD(T_PROBE); BEGIN(HEAD); }
";"                                     ADD(';');
[/{]                                    { KEEP(0); BEGIN(HEAD); }

<HEAD>{SPACE}+|\\\n                     ;
<HEAD>\n                                { if (!scan_head_continues(yyextra)) { KEEP(0); ADD(';'); BEGIN(INITIAL); } }
<HEAD>[,;]                              { ADD(*yytext); BEGIN(INITIAL); }
<HEAD>"/"                               { ADD(T_PREDICATE); ENTER(IN_PREDICATE); }
<HEAD>"{"                               { KEEP(0); ENTER(IN_BLOCK); }
<HEAD>[^\0,;/{\n \t\r\f\v]              { KEEP(0); ENTER(IN_FETCH); }
<HEAD><<EOF>>                           { yyextra->start = yyextra->end; ADD(';'); return 0; }

<CODE>{
{NAME}                                  scan_word(yyextra);
"$"{NAME}                               ADD(T_VARIABLE);
"$"([0-9]+|"#")                         ADD(T_POSITIONAL);
"@"[A-Za-z0-9_]*                        ADD(T_MAP);
[0-9][0-9A-Za-z_]*                      scan_integer(yyextra);
{STRING}                                scan_string(yyextra);
\"                                      scan_fail(yyextra, "this string is not closed on its line");
"%"{NAME}                               { if (yyextra->enclosure == IN_FETCH && scan_expects_operand(yyextra)) ADD(T_REGISTER);
                                          else { KEEP(1); ADD('%'); } }
"/"                                     { if (AT_TOP_OF(IN_FETCH)) END_FETCH()
                                          else if (!AT_TOP_OF(IN_PREDICATE) || !scan_slash_closes_predicate(yyextra)) ADD('/');
                                          else { ADD(T_PREDICATE); BEGIN(HEAD); } }
"{"                                     { if (AT_TOP_OF(IN_FETCH)) END_FETCH() else { ADD('{'); yyextra->depth++; } }
[(\[]                                   { ADD(*yytext); yyextra->depth++; }
[)\]]                                   { ADD(*yytext); yyextra->depth -= yyextra->depth > 0; }
"}"                                     { ADD('}'); yyextra->depth -= yyextra->depth > 0;
                                          if (AT_TOP_OF(IN_BLOCK)) BEGIN(INITIAL); }
";"                                     { if (AT_TOP_OF(IN_FETCH)) END_FETCH()
                                          else { ADD(';'); if (AT_TOP_OF(IN_DECLARATION)) BEGIN(INITIAL); } }
"->"                                    ADD(T_ARROW);
".."                                    ADD(T_RANGE);
"++"                                    ADD(T_INCREMENT);
"--"                                    ADD(T_DECREMENT);
"<<"                                    ADD(T_SHIFT_LEFT);
">>"                                    ADD(T_SHIFT_RIGHT);
"<="                                    ADD(T_LESS_EQUAL);
">="                                    ADD(T_GREATER_EQUAL);
"=="                                    ADD(T_EQUAL);
"!="                                    ADD(T_NOT_EQUAL);
"&&"                                    ADD(T_AND);
"||"                                    ADD(T_OR);
"+="                                    ASSIGN(OP_ADD);
"-="                                    ASSIGN(OP_SUBTRACT);
"*="                                    ASSIGN(OP_MULTIPLY);
"/="                                    ASSIGN(OP_DIVIDE);
"%="                                    ASSIGN(OP_MODULO);
"&="                                    ASSIGN(OP_BIT_AND);
"|="                                    ASSIGN(OP_BIT_OR);
"^="                                    ASSIGN(OP_BIT_XOR);
"<<="                                   ASSIGN(OP_SHIFT_LEFT);
">>="                                   ASSIGN(OP_SHIFT_RIGHT);
[-+*%&|^~!<>=?:.,]                      ADD(*yytext);
<<EOF>>                                 { yyextra->start = yyextra->end;
                                          if (AT_TOP_OF(IN_FETCH)) { ADD(T_FETCH_END); ADD(';'); }
                                          return 0; }
}

<*>[\xc0-\xff][\x80-\xbf]*|.|\n         scan_fail_at_character(yyextra, yytext);

%%

bool tokenize(Arena *arena, const Source *source, Syntax syntax, Tokens *tokens, Diagnostics *diagnostics)
{
    Scan scan = {arena, source, diagnostics, tokens, .enclosure = syntax == SYNTAX_STATEMENTS ? IN_STATEMENTS : IN_BLOCK};
    const char *nul = memchr(source->text, '\0', source->length);
    if (nul)
        return diag_error(diagnostics, (Span){source, nul - source->text, nul - source->text, NULL},
                          "a script is UTF-8 text, but this one holds a NUL byte");
    yyscan_t scanner;
    if (yylex_init_extra(&scan, &scanner))
        return false;
    yy_scan_bytes(source->text, (int)source->length, scanner);
    yylex(scanner);
    yylex_destroy(scanner);
    // An error at the end of the input is shown after the last token, not on an empty line.
    scan.start = scan.end = tokens->count ? LAST(*tokens).span.end : 0;
    scan_add(&scan, 0);
    return !scan.failed;
}
