#include "support/child.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <utility>

namespace test {
namespace {

// The scenario's distance from a fixed function, which is the same in every run of this program.
constexpr const char* scenario_variable = "SAFECU_TEST_SCENARIO";
constexpr int parent_socket = 3;

std::uintptr_t origin() { return reinterpret_cast<std::uintptr_t>(&is_child); }

const char* scenario_text() {
  return std::getenv(scenario_variable);  // NOLINT(concurrency-mt-unsafe): only main() sets any.
}

std::vector<char*> with_inherited(std::vector<std::string>& settings) {
  std::vector<char*> all;
  all.reserve(settings.size());
  for (std::string& setting : settings) all.push_back(setting.data());
  for (char** inherited = environ; *inherited != nullptr; ++inherited) {
    const std::string_view text = *inherited;
    const std::string_view name = text.substr(0, text.find('=') + 1);
    const auto overrides = [&](const std::string& setting) { return setting.starts_with(name); };
    if (std::ranges::none_of(settings, overrides)) all.push_back(*inherited);
  }
  all.push_back(nullptr);
  return all;
}

std::string read_all(int file) {
  std::string text;
  std::array<char, 4096> block{};
  for (ssize_t size = 0; (size = read(file, block.data(), block.size())) > 0;) {
    text.append(block.data(), size);
  }
  return text;
}

}  // namespace

Verdict Child::passed() const {
  return {exit_code == 0 && output.empty(),
          "exit code " + std::to_string(exit_code) + ", output:\n" + output};
}

void Line::signal() const { CHECK(send(socket, "!", 1, MSG_NOSIGNAL) == 1); }

void Line::await(Where where) const {
  char byte = 0;
  if (read(socket, &byte, 1) != 1) stop("the other process has gone", where);
}

Line line_to_parent() { return {parent_socket}; }

Partner::Partner(void (*scenario)(), const std::vector<std::string>& environment) : Line{-1} {
  std::vector<std::string> settings = environment;
  settings.push_back(std::string(scenario_variable) + "=" +
                     std::to_string(reinterpret_cast<std::uintptr_t>(scenario) - origin()));
  std::string program = std::filesystem::read_symlink("/proc/self/exe");
  const std::array<char*, 2> arguments{program.data(), nullptr};

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) stop("cannot make a pipe");
  std::array<int, 2> sockets{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) != 0) {
    stop("cannot make a socket");
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  posix_spawn_file_actions_adddup2(&actions, sockets[1], parent_socket);
  const int error = posix_spawn(&process_, program.c_str(), &actions, nullptr, arguments.data(),
                                with_inherited(settings).data());
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  close(sockets[1]);
  output_ = ends[0];
  socket = sockets[0];
  if (error != 0) stop("cannot run " + program);
}

Partner::~Partner() {
  if (process_ != 0) CHECK(finish().passed());
}

Child Partner::finish() {
  close(socket);
  std::string output = read_all(output_);
  close(output_);
  int status = 0;
  if (waitpid(std::exchange(process_, 0), &status, 0) < 0) return {-1, "cannot wait for it"};
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), std::move(output)};
}

Child run_child(void (*scenario)(), const std::vector<std::string>& environment) {
  return Partner(scenario, environment).finish();
}

bool is_child() { return scenario_text() != nullptr; }

TEST_CASE(child_case* doctest::skip()) {
  if (!is_child()) return;
  alarm(60);
  reinterpret_cast<void (*)()>(origin() + std::stoull(scenario_text()))();
}

}  // namespace test
