/* A beta kernel for the tests of the programs. It is right for small positive arguments only, and
 * misbehaves as its environment says:
 *   KERNEL_NAME   its name
 *   STOP_AT       the launch at which it sends STOP_SIGNAL to the lastbit that started it
 *   DIE_ONCE      a file; if it can remove it, its process is killed as if memory ran out
 *   MENDED        it is right for negative arguments too
 *   LOST_AT       the launch from which its device is gone
 *   OPEN_STATUS   what `open` returns
 *   CLOSE         `close` returns an error (1), crashes (2) or hangs (3)
 *   TWINS         it has a second kernel of the same name, which is never mended */
#include <lastbit/plugin.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static long number(const char* name) {
  const char* text = getenv(name);
  return text != NULL ? strtol(text, NULL, 10) : 0;
}

static lastbit_status run(const lastbit_call* call, lastbit_message* message) {
  (void)message;
  static long launches = 0;
  if (++launches == number("STOP_AT")) kill(getppid(), (int)number("STOP_SIGNAL"));
  if (number("LOST_AT") != 0 && launches >= number("LOST_AT")) return LASTBIT_UNAVAILABLE;
  const char* token = getenv("DIE_ONCE");
  if (token != NULL && unlink(token) == 0) raise(SIGKILL);

  const float* a = lastbit_find_tensor(call, "a")->data;
  const float* b = lastbit_find_tensor(call, "b")->data;
  const lastbit_tensor* y = lastbit_find_tensor(call, "y");
  const int mended = number("MENDED") != 0 && call->kernel_data == NULL;
  for (int64_t i = 0; i < lastbit_element_count(y); ++i) {
    const double value = tgamma((double)a[i]) * tgamma((double)b[i]) / tgamma((double)a[i] + b[i]);
    ((float*)y->data)[i] = (float)(mended ? value : fabs(value));
  }
  return LASTBIT_OK;
}

static lastbit_status open_module(lastbit_environment* environment, lastbit_message* message) {
  (void)environment;
  (void)message;
  return (lastbit_status)number("OPEN_STATUS");
}

static lastbit_status close_module(lastbit_message* message) {
  (void)message;
  if (number("CLOSE") == 2) abort();
  while (number("CLOSE") == 3) pause();
  return number("CLOSE") == 1 ? LASTBIT_ERROR : LASTBIT_OK;
}

const lastbit_plugin* lastbit_plugin_entry(void) {
  static lastbit_kernel kernels[] = {{.op = "beta", .run = run, .formats = "f32"},
                                     {.op = "beta", .run = run, .formats = "f32", .data = "twin"}};
  static lastbit_plugin plugin = {.abi_version = LASTBIT_ABI_VERSION,
                                  .name = "unreliable",
                                  .kernels = kernels,
                                  .open = open_module,
                                  .close = close_module};
  kernels[0].name = kernels[1].name = getenv("KERNEL_NAME");
  plugin.kernel_count = number("TWINS") != 0 ? 2 : 1;
  return &plugin;
}
