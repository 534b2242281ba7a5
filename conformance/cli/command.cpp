#include "conformance/cli/command.hpp"

#include <CLI/CLI.hpp>
#include <charconv>

#include "conformance/io/embedded.hpp"
#include "conformance/model/names.hpp"
#include "conformance/report/columns.hpp"
#include "reference/core/error.hpp"

namespace lastbit {
namespace {

constexpr int bad_input = 2;
constexpr int incomplete = 3;

// CLI11 would wrap a negative number into an unsigned one, and read 010 as octal.
template <class Number>
Number parse_number(const std::string& name, const std::string& text, Number least,
                    std::string_view expected) {
  Number value = {};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !(value >= least))
    reject("{} takes {}, not '{}'", name, expected, text);
  return value;
}

int parse_and_run(CLI::App& app, const std::vector<std::string>& arguments, const Action& action) {
  const auto fail = [&](std::string_view message, int status) {
    fmt::print(stderr, "{}: {}\n", app.get_name(), printable(message));
    return status;
  };
  try {
    app.set_version_flag("--version",
                         fmt::format("lastbit {} ({})", built_version(), built_commit()));
    app.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
    const int status = action();
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
      reject("cannot write to standard output");
    return status;
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return fail(fmt::format("{}; see --help", error.what()), bad_input);
  } catch (const InputError& error) {
    return fail(error.what(), bad_input);
  } catch (const std::bad_alloc&) {
    return fail("out of memory", incomplete);
  } catch (const std::exception& error) {
    return fail(error.what(), incomplete);
  }
}

}  // namespace

void Arguments::add(const std::string& name, std::string& value, const std::string& type,
                    const std::string& help, bool required) {
  app_.add_option(name, value, help)
      ->type_name(type)
      ->required(required || name[0] != '-')
      ->check([](const std::string& text) { return text.empty() ? "is empty" : ""; });
}

void Arguments::add(const std::string& name, std::vector<std::string>& values,
                    const std::string& type, const std::string& help, bool required) {
  app_.add_option(name, values, help)
      ->type_name(type)
      ->required(required || name[0] != '-')
      ->allow_extra_args(name[0] != '-');
}

void Arguments::add(const std::string& name, int& positive, const std::string& help) {
  app_.add_option_function<std::string>(
          name,
          [name, &positive](const std::string& text) {
            positive = parse_number(name, text, 1, "a positive integer");
          },
          help)
      ->type_name("N");
}

void Arguments::add(const std::string& name, std::uint64_t& value, const std::string& help) {
  app_.add_option_function<std::string>(
          name,
          [name, &value](const std::string& text) {
            value = parse_number<std::uint64_t>(name, text, 0, "an integer from 0 to 2^64 - 1");
          },
          help)
      ->type_name("N");
}

void Arguments::add(const std::string& name, std::optional<double>& seconds,
                    const std::string& help) {
  app_.add_option_function<std::string>(
          name,
          [name, &seconds](const std::string& text) {
            seconds = parse_number(name, text, 1e-3, "a positive number of seconds");
          },
          help)
      ->type_name("SECONDS");
}

void Arguments::flag(const std::string& name, bool& value, const std::string& help) {
  app_.add_flag(name, value, help);
}

int run_program(const Command& program, const std::vector<std::string>& arguments) {
  CLI::App app(program.description, program.name);
  Arguments declared(app);
  return parse_and_run(app, arguments, program.declare(declared));
}

int run_subcommand(const std::vector<Command>& commands,
                   const std::vector<std::string>& arguments) {
  CLI::App app("Tells whether a GPU kernel is numerically right.", "lastbit");
  app.footer("Exit status: 0 all passed; 1 a kernel failed; 2 bad usage or input; 3 incomplete.");
  app.require_subcommand(1);
  Names names;
  std::map<std::string, Action> actions;
  for (const Command& command : commands) {
    Arguments declared(*app.add_subcommand(command.name, command.description));
    actions[command.name] = command.declare(declared);
    names.push_back(command.name);
  }
  if (!arguments.empty() && !arguments[0].starts_with('-') && !actions.contains(arguments[0])) {
    fmt::print(stderr, "lastbit: {}\n",
               printable(describe_unknown("command", arguments[0], names)));
    return bad_input;
  }
  return parse_and_run(app, arguments,
                       [&] { return actions[app.get_subcommands().front()->get_name()](); });
}

}  // namespace lastbit
