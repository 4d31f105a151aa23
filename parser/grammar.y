/* The grammar. Actions only build the tree; lexer/classify.c has already told casts from
 * parenthesized expressions, and statements from expressions that look like them. */
%require "3.8"
%define api.pure full
%define api.location.type {Span}
%define api.value.type union
%define api.token.prefix {T_}
%define parse.error custom
%define parse.lac full
%locations
%param {Parser *parser}
%expect 0

%code requires {
#include "parser/build.h"
}

%code {
#define YYLLOC_DEFAULT(here, parts, count) \
    ((here) = (count) ? span_join(YYRHSLOC(parts, 1), YYRHSLOC(parts, count)) : YYRHSLOC(parts, 0))
#define NODE(kind, span, ...) \
    node_new(parser, N_##kind, span, sizeof((Node *[]){__VA_ARGS__}) / sizeof(Node *), (Node *[]){__VA_ARGS__})
#define EMPTY(kind, span) node_new(parser, N_##kind, span, 0, NULL)
#define LEAF(kind, token) node_leaf(parser, N_##kind, token)
#define APPEND(parent, child) node_append(parser, parent, child)
#define UNARY(op, span, operand) node_op(NODE(UNARY, span, operand), OP_##op)
#define BINARY(op, span, left, right) node_op(NODE(BINARY, span, left, right), OP_##op)
#define STEP(op, span, operand, postfix) node_number(node_op(NODE(STEP, span, operand), OP_##op), postfix)

static int yylex(YYSTYPE *value, Span *span, Parser *parser)
{
    int start = parser->start_token;
    parser->start_token = 0;
    if (start || parser->failed)
        return start ? start : T_YYerror;
    value->T_NAME = &parser->tokens.at[parser->next++];
    *span = value->T_NAME->span;
    return value->T_NAME->kind;
}

// Bison calls this only when its stack is full.
static void yyerror(Span *span, Parser *parser, const char *message UNUSED)
{
    parser_fail(parser, *span, arena_printf(parser->arena, "this nests more than %d deep", DEEPEST_NESTING));
}
}

%token YYEOF 0 "the end of the input"
%token START_SCRIPT START_STATEMENTS COMMENT
%token <const Token *> NAME "a name" VARIABLE "a variable" MAP "a map" POSITIONAL "a parameter"
%token <const Token *> INTEGER "an integer" STRING "a string" REGISTER "a register"
%token <const Token *> PROBE "a probe" LABEL "a label" C_TEXT "C text" COMPOUND "an assignment"
%token FETCH_END "the end of the fetch" PREDICATE "the '/' of a predicate" TYPE_OPEN "a type"
%token STATEMENT_IF "a statement if" STATEMENT_BRACE "a statement block"
%token BREAK "'break'" COMPTIME "'comptime'" CONFIG "'config'" CONTINUE "'continue'" ELSE "'else'"
%token FALSE "'false'" FN "'fn'" FOR "'for'" IF "'if'" IMPORT "'import'" LET "'let'" MACRO "'macro'"
%token OFFSETOF "'offsetof'" RETURN "'return'" SIZEOF "'sizeof'" TRUE "'true'" TYPEINFO "'typeinfo'"
%token TYPEOF "'typeof'" UNROLL "'unroll'" WHILE "'while'"
%token ARROW "'->'" RANGE "'..'" INCREMENT "'++'" DECREMENT "'--'" SHIFT_LEFT "'<<'" SHIFT_RIGHT "'>>'"
%token LESS_EQUAL "'<='" GREATER_EQUAL "'>='" EQUAL "'=='" NOT_EQUAL "'!='" AND "'&&'" OR "'||'"

%precedence '{' /* after fetches, a brace opens the action */
%precedence NO_PREDICATE
%right '?' ':'
%left OR
%left AND
%left '|'
%left '^'
%left '&'
%left EQUAL NOT_EQUAL
%left '<' '>' LESS_EQUAL GREATER_EQUAL
%left SHIFT_LEFT SHIFT_RIGHT
%left '+' '-'
%left '*' '/' '%'

%nterm <Node *> items item settings setting setting_value parameters parameter_list parameter
%nterm <Node *> probes probe_list probe fetches fetch format predicate action
%nterm <Node *> block body statements statement compound conditional otherwise loop_head annotation
%nterm <Node *> expression unary postfix primary arguments expressions labelled_list labelled
%nterm <Node *> type type_words subject
%nterm <const char *> member_path

%%

start
    : START_SCRIPT items                        { parser->result = $2; }
    | START_STATEMENTS body                     { parser->result = $2; }
    ;

items
    : %empty                                    { $$ = EMPTY(LIST, @$); }
    | items item                                { $$ = APPEND($1, $2); }
    | items ';'
    ;

item
    : C_TEXT                                    { $$ = LEAF(C_TEXT, $1); }
    | CONFIG '=' '{' settings '}'               { $$ = node_as($4, N_CONFIG, @1); }
    | CONFIG '=' '{' settings setting '}'       { $$ = node_as(APPEND($4, $5), N_CONFIG, @1); }
    | IMPORT STRING ';'                         { $$ = LEAF(IMPORT, $2); }
    | LET MAP '=' expression ';'                { $$ = node_text(NODE(MAP_DECLARATION, @$, $4), $2->text); }
    | MACRO NAME parameters block               { $$ = node_text(NODE(MACRO, @2, $3, $4), $2->text); }
    | FN NAME parameters annotation block       { $$ = node_text(NODE(FUNCTION, @2, $5), $2->text); }
    | probes fetches predicate action           { $$ = NODE(CLAUSE, @$, $1, $2, $3, $4); }
    ;

settings
    : %empty                                    { $$ = EMPTY(LIST, @$); }
    | settings setting ';'                      { $$ = APPEND($1, $2); }
    ;

setting
    : NAME '=' setting_value                    { $$ = node_text(NODE(SETTING, @$, $3), $1->text); }
    ;

setting_value
    : NAME                                      { $$ = LEAF(NAME, $1); }
    | STRING                                    { $$ = LEAF(STRING, $1); }
    | INTEGER                                   { $$ = LEAF(INTEGER, $1); }
    | TRUE                                      { $$ = node_text(EMPTY(NAME, @$), "true"); }
    | FALSE                                     { $$ = node_text(EMPTY(NAME, @$), "false"); }
    ;

parameters
    : %empty                                    { $$ = EMPTY(LIST, @$); }
    | '(' ')'                                   { $$ = EMPTY(LIST, @$); }
    | '(' parameter_list ')'                    { $$ = $2; }
    ;

parameter_list
    : parameter                                 { $$ = NODE(LIST, @$, $1); }
    | parameter_list ',' parameter              { $$ = APPEND($1, $3); }
    ;

parameter
    : NAME                                      { $$ = LEAF(NAME, $1); }
    | VARIABLE annotation                       { $$ = LEAF(VARIABLE, $1); }
    | MAP                                       { $$ = LEAF(MAP, $1); }
    ;

probes
    : probe_list
    | probe_list ','
    ;

probe_list
    : probe                                     { $$ = NODE(LIST, @$, $1); }
    | probe_list ',' probe                      { $$ = APPEND($1, $3); }
    ;

probe
    : PROBE                                     { $$ = APPEND(LEAF(PROBE, $1), NULL); }
    | LABEL PROBE                               { $$ = APPEND(LEAF(PROBE, $2), LEAF(NAME, $1)); }
    ;

fetches
    : %empty                                    { $$ = EMPTY(LIST, @$); }
    | fetches fetch FETCH_END                   { $$ = APPEND($1, $2); }
    ;

fetch
    : unary format                              { $$ = NODE(FETCH, @$, $1, $2); }
    | NAME '=' unary format                     { $$ = node_text(NODE(FETCH, @$, $3, $4), $1->text); }
    ;

format
    : %empty                                    { $$ = NULL; }
    | ':' NAME                                  { $$ = LEAF(NAME, $2); }
    ;

predicate
    : %empty %prec NO_PREDICATE                 { $$ = NULL; }
    | PREDICATE expression PREDICATE            { $$ = $2; }
    ;

action
    : block
    | ';'                                       { $$ = NULL; }
    ;

block
    : '{' body '}'                              { $$ = node_as($2, N_BLOCK, @$); }
    | STATEMENT_BRACE body '}'                  { $$ = node_as($2, N_BLOCK, @$); }
    ;

body
    : statements
    | statements statement                      { $$ = node_number(APPEND($1, $2), 1); }
    ;

statements
    : %empty                                    { $$ = EMPTY(BLOCK, @$); }
    | statements ';'                            { $$ = node_number($1, 0); }
    | statements statement ';'                  { $$ = node_number(APPEND($1, $2), 0); }
    | statements compound                       { $$ = node_number(APPEND($1, $2), 1); }
    ;

statement
    : expression
    | expression '=' expression                 { $$ = NODE(ASSIGN, @$, $1, $3); }
    | expression COMPOUND expression            { $$ = node_op(NODE(ASSIGN, @$, $1, $3), $2->number); }
    | LET VARIABLE annotation                   { $$ = node_text(NODE(LET, @$, $3, NULL), $2->text); }
    | LET VARIABLE annotation '=' expression    { $$ = node_text(NODE(LET, @$, $3, $5), $2->text); }
    | RETURN                                    { $$ = NODE(RETURN, @$, NULL); }
    | RETURN expression                         { $$ = NODE(RETURN, @$, $2); }
    | BREAK                                     { $$ = EMPTY(BREAK, @$); }
    | CONTINUE                                  { $$ = EMPTY(CONTINUE, @$); }
    ;

annotation
    : %empty                                    { $$ = NULL; }
    | ':' type                                  { $$ = $2; }
    ;

compound
    : STATEMENT_IF conditional                  { $$ = node_as($2, N_IF, @$); }
    | STATEMENT_BRACE body '}'                  { $$ = node_as($2, N_BLOCK, @$); }
    | WHILE expression block                    { $$ = NODE(WHILE, @1, $2, $3); }
    | UNROLL expression block                   { $$ = NODE(UNROLL, @1, $2, $3); }
    | FOR loop_head block                       { $$ = APPEND($2, $3); }
    | FOR '(' loop_head ')' block               { $$ = APPEND($3, $5); }
    ;

conditional
    : expression block otherwise                { $$ = NODE(IF, @$, $1, $2, $3); }
    ;

otherwise
    : %empty                                    { $$ = NULL; }
    | ELSE block                                { $$ = $2; }
    | ELSE IF conditional                       { $$ = $3; }
    ;

loop_head
    : VARIABLE ':' expression                   { $$ = node_text(NODE(FOR, @$, $3, NULL), $1->text); }
    | VARIABLE ':' expression RANGE expression  { $$ = node_text(NODE(FOR, @$, $3, $5), $1->text); }
    ;

expression
    : unary
    | expression '?' expression ':' expression  { $$ = NODE(IF, @$, $1, $3, $5); }
    | expression '?' ':' expression             { $$ = NODE(IF, @$, $1, NULL, $4); }
    | expression OR expression                  { $$ = BINARY(OR, @$, $1, $3); }
    | expression AND expression                 { $$ = BINARY(AND, @$, $1, $3); }
    | expression '|' expression                 { $$ = BINARY(BIT_OR, @$, $1, $3); }
    | expression '^' expression                 { $$ = BINARY(BIT_XOR, @$, $1, $3); }
    | expression '&' expression                 { $$ = BINARY(BIT_AND, @$, $1, $3); }
    | expression EQUAL expression               { $$ = BINARY(EQUAL, @$, $1, $3); }
    | expression NOT_EQUAL expression           { $$ = BINARY(NOT_EQUAL, @$, $1, $3); }
    | expression '<' expression                 { $$ = BINARY(LESS, @$, $1, $3); }
    | expression '>' expression                 { $$ = BINARY(GREATER, @$, $1, $3); }
    | expression LESS_EQUAL expression          { $$ = BINARY(LESS_EQUAL, @$, $1, $3); }
    | expression GREATER_EQUAL expression       { $$ = BINARY(GREATER_EQUAL, @$, $1, $3); }
    | expression SHIFT_LEFT expression          { $$ = BINARY(SHIFT_LEFT, @$, $1, $3); }
    | expression SHIFT_RIGHT expression         { $$ = BINARY(SHIFT_RIGHT, @$, $1, $3); }
    | expression '+' expression                 { $$ = BINARY(ADD, @$, $1, $3); }
    | expression '-' expression                 { $$ = BINARY(SUBTRACT, @$, $1, $3); }
    | expression '*' expression                 { $$ = BINARY(MULTIPLY, @$, $1, $3); }
    | expression '/' expression                 { $$ = BINARY(DIVIDE, @$, $1, $3); }
    | expression '%' expression                 { $$ = BINARY(MODULO, @$, $1, $3); }
    ;

unary
    : postfix
    | '-' unary                                 { $$ = UNARY(NEGATE, @$, $2); }
    | '+' unary                                 { $$ = $2; }
    | '!' unary                                 { $$ = UNARY(NOT, @$, $2); }
    | '~' unary                                 { $$ = UNARY(BIT_NOT, @$, $2); }
    | '*' unary                                 { $$ = UNARY(DEREFERENCE, @$, $2); }
    | '&' unary                                 { $$ = UNARY(ADDRESS, @$, $2); }
    | INCREMENT unary                           { $$ = STEP(ADD, @$, $2, 0); }
    | DECREMENT unary                           { $$ = STEP(SUBTRACT, @$, $2, 0); }
    | COMPTIME unary                            { $$ = NODE(COMPTIME, @$, $2); }
    | TYPE_OPEN type ')' unary                  { $$ = NODE(CAST, @$, $2, $4); }
    ;

postfix
    : primary
    | postfix '.' NAME                          { $$ = node_text(NODE(MEMBER, @$, $1), $3->text); }
    | postfix ARROW NAME                        { $$ = node_text(NODE(MEMBER, @$, $1), $3->text); }
    | postfix '.' INTEGER                       { $$ = node_number(NODE(MEMBER, @$, $1), $3->number); }
    | postfix '[' expressions ']'               { $$ = NODE(INDEX, @$, $1, $3); }
    | postfix INCREMENT                         { $$ = STEP(ADD, @$, $1, 1); }
    | postfix DECREMENT                         { $$ = STEP(SUBTRACT, @$, $1, 1); }
    ;

primary
    : INTEGER                                   { $$ = LEAF(INTEGER, $1); }
    | STRING                                    { $$ = LEAF(STRING, $1); }
    | NAME                                      { $$ = LEAF(NAME, $1); }
    | VARIABLE                                  { $$ = LEAF(VARIABLE, $1); }
    | MAP                                       { $$ = LEAF(MAP, $1); }
    | POSITIONAL                                { $$ = LEAF(POSITIONAL, $1); }
    | REGISTER                                  { $$ = LEAF(REGISTER, $1); }
    | TRUE                                      { $$ = node_number(EMPTY(BOOLEAN, @$), 1); }
    | FALSE                                     { $$ = EMPTY(BOOLEAN, @$); }
    | NAME '(' arguments ')'                    { $$ = node_text(node_as($3, N_CALL, @$), $1->text); }
    | NAME '!' '(' arguments ')'                { $$ = node_text(node_as($4, N_CALL, @$), $1->text); }
    | '(' ')'                                   { $$ = EMPTY(TUPLE, @$); }
    | '(' expressions ')'                       { $$ = node_as($2, $2->children.count > 1 ? N_TUPLE : N_GROUP, @$); }
    | '(' expressions ',' ')'                   { $$ = node_as($2, N_TUPLE, @$); }
    | '(' labelled_list ')'                     { $$ = node_as($2, N_TUPLE, @$); }
    | '{' body '}'                              { $$ = node_as($2, N_BLOCK, @$); }
    | IF conditional                            { $$ = node_as($2, N_IF, @$); }
    | SIZEOF subject ')'                        { $$ = NODE(SIZEOF, @$, $2); }
    | TYPEINFO subject ')'                      { $$ = NODE(TYPEINFO, @$, $2); }
    | OFFSETOF subject ',' member_path ')'      { $$ = node_text(NODE(OFFSETOF, @$, $2), $4); }
    ;

arguments
    : %empty                                    { $$ = EMPTY(LIST, @$); }
    | expressions
    ;

expressions
    : expression                                { $$ = NODE(LIST, @$, $1); }
    | expressions ',' expression                { $$ = node_as(APPEND($1, $3), N_LIST, @$); }
    ;

labelled_list
    : labelled                                  { $$ = NODE(LIST, @$, $1); }
    | labelled_list ',' labelled                { $$ = APPEND($1, $3); }
    ;

labelled
    : NAME '=' expression                       { $$ = node_text(NODE(LABELLED, @$, $3), $1->text); }
    ;

subject
    : '(' expression                            { $$ = $2; }
    | TYPE_OPEN type                            { $$ = $2; }
    ;

member_path
    : NAME                                      { $$ = $1->text; }
    | member_path '.' NAME                      { $$ = arena_printf(parser->arena, "%.999s.%s", $1, $3->text); }
    ;

type
    : type_words
    | TYPEOF subject ')'                        { $$ = NODE(TYPE_OF, @$, $2); }
    | type '*'                                  { $$ = NODE(TYPE_POINTER, @$, $1); }
    | type '[' ']'                              { $$ = NODE(TYPE_ARRAY, @$, $1, NULL); }
    | type '[' expression ']'                   { $$ = NODE(TYPE_ARRAY, @$, $1, $3); }
    ;

type_words
    : NAME                                      { $$ = LEAF(TYPE_NAME, $1); }
    | type_words NAME                           { $$ = node_text(node_as($1, N_TYPE_NAME, @$), arena_printf(parser->arena, "%.999s %s", $1->text, $2->text)); }
    ;

%%

static int yyreport_syntax_error(const yypcontext_t *context, Parser *parser)
{
    yysymbol_kind_t symbols[YYNTOKENS];
    const char *names[YYNTOKENS];
    int count = yypcontext_expected_tokens(context, symbols, YYNTOKENS);
    for (int i = 0; i < count; i++)
        names[i] = yysymbol_name(symbols[i]);
    parser_unexpected(parser, names, count < 0 ? 0 : count);
    return 0;
}
