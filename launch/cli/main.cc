#include "launch/program.h"

int main(int argc, char** argv) { return baton::Main(argc, argv); }
