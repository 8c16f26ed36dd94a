# Prints the values that jobs/src/stats/tests.rs expects. It needs Debian's r-cran-survey and r-cran-clubsandwich.
suppressMessages(library(survey))
suppressMessages(library(clubSandwich))
show <- function(name, values) cat(name, format(unlist(values), digits = 13), "\n")

row <- 0:59
family <- rep(0:4, c(3, 6, 9, 12, 30))
one <- rep(1, 60)
weight <- 1 + (row * 5) %% 11 / 4
answer <- as.numeric((row * 7) %% 10 < c(9, 2, 8, 3, 7)[family + 1])
number <- (row * 13) %% 17 / 4 - 1 + family / 2

cr2 <- function(model, cluster, term = 1) {
  variance <- vcovCR(model, cluster = cluster, type = "CR2", inverse_var = FALSE)
  test <- coef_test(model, vcov = variance)[term, ]
  list(estimate = test$beta, variance = test$SE^2, freedom = test$df_Satt, p = test$p_Satt)
}

korn_graubard <- function(weight, cluster) {
  fit <- cr2(lm(answer ~ 1, weights = weight), cluster)
  rate <- fit$estimate
  size <- rate * (1 - rate) / fit$variance * (qt(0.975, 59) / qt(0.975, fit$freedom))^2
  size <- min(size, sum(weight)^2 / sum(weight^2))
  c(fit$variance, fit$freedom, qbeta(c(0.025, 0.975), size * rate + 0:1, size * (1 - rate) + 1:0))
}

show("wilson", prop.test(41, 45, correct = FALSE)$conf.int)
equal <- data.frame(family = row %/% 10, one)
equal$answer <- as.numeric((row * 7) %% 10 < c(9, 2, 8, 3, 7, 6)[equal$family + 1])
show("svyciprop", confint(svyciprop(~answer, svydesign(ids = ~family, weights = ~one, data = equal), method = "beta")))
show("families", korn_graubard(one, family))
show("families and weights", korn_graubard(weight, family))
show("weights", korn_graubard(weight, row))
show("families that agree", binom.test(30, 60)$conf.int)

yes <- c(37, 4)
size <- c(38, 7)
share <- size * c(1, 9.25) / 102.75
reach <- function(tail) sqrt(sum((share * (yes / size - qbeta(tail, yes + 0.5, size - yes + 0.5)))^2))
show("jeffreys", sum(share * yes / size) + c(-reach(0.02), reach(0.98)))

show("t", t.test(number)[c("conf.int", "p.value")])
show("weighted numbers", cr2(lm(number ~ 1, weights = weight), row))
show("numbers in families", cr2(lm(number ~ 1, weights = weight), family))
totals <- as.vector(tapply(weight, family, sum))
means <- as.vector(tapply(number * weight, family, sum)) / totals
show("families as rows", cr2(lm(means ~ 1, weights = totals), 1:5))

difference <- c(0, -0.5, -1, 1, -1, 0)
items <- c(17, 9, 1, 0.5, 0.5, 1)
centre <- weighted.mean(difference, items)
error <- sqrt(sum(items * (difference - centre)^2)) / 29
show("agresti-min", c(centre + c(-1, 1) * qt(0.975, 26) * error, 2 * pt(-abs(centre / error), 26)))
show("mcnemar", c(binom.test(10, 29)$p.value, binom.test(499000, 1e6)$p.value, binom.test(12, 12)$p.value))

# Each family is its correct and its total answers before, and the same after.
group <- function(name, ...) {
  rows <- function(counts, index) {
    correct <- as.numeric(c(seq_len(counts[2]) <= counts[1], seq_len(counts[4]) <= counts[3]))
    data.frame(name, family = paste(name, index), post = rep(0:1, counts[c(2, 4)]), correct)
  }
  do.call(rbind, Map(rows, list(...), seq_along(list(...))))
}
treated <- group("treated", c(1, 10, 9, 10), c(2, 8, 3, 8), c(0, 5, 4, 6))
control <- group("control", c(5, 10, 5, 10), c(6, 10, 7, 10), c(3, 4, 2, 4), c(1, 2, 2, 3), c(4, 9, 4, 9))
gain <- cr2(lm(correct ~ post, treated), treated$family, 2)
drift <- cr2(lm(correct ~ post, control), control$family, 2)
show("treated", gain)
show("control", drift)
variance <- gain$variance + drift$variance
critical <- qt(0.975, variance^2 / (gain$variance^2 / gain$freedom + drift$variance^2 / drift$freedom))
did <- gain$estimate - drift$estimate
show("did", did + c(-1, 1) * critical * sqrt(variance))

trial <- rbind(treated, control)
cells <- lm(correct ~ 0 + paste(name, post), trial)
covariance <- as.matrix(vcovCR(cells, cluster = trial$family, type = "CR2"))
room <- 1 - coef(cells)[[3]]
misfit <- function(ratio) {
  contrast <- c(1, -1, ratio - 1, 1)
  (did - ratio * room)^2 - critical^2 * drop(contrast %*% covariance %*% contrast)
}
end <- function(far) 100 * uniroot(misfit, sort(c(did / room, far)), tol = 1e-13)$root
show("score", c(end(-9), end(9)))
