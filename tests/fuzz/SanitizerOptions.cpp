// LLVM's allocators poison memory in their inline code and unpoison it in archives that were built
// without ASan, which would give false reports.

extern "C" const char *__asan_default_options() { return "allow_user_poisoning=0"; }
