// What runtime/flamegraph.c defines ahead of the script.
declare const WIDTH: number, MARGIN: number, CHARACTER: number;
