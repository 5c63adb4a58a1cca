# Rscript mice.R STUDY SAMPLES.csv COPIES OUT.bin: for each sample and copy, the completed table by columns.
arguments <- commandArgs(TRUE)
study <- arguments[1]
samples <- read.csv(arguments[2])
suppressMessages(library(mice))

complete_copies <- function(data) {
  method <- make.method(data)
  predictors <- make.predictorMatrix(data)
  incomplete <- colSums(is.na(data)) > 0
  if ("cluster" %in% names(data)) {
    method[incomplete] <- "2l.pan"
    predictors[, "cluster"] <- -2
    # 2 asks for a random slope, 3 for the cluster mean as a predictor, and 4 for both.
    predictors["y", "x"] <- if (startsWith(study, "random slope")) 2 else 1
    predictors["x", "y"] <- 4
    predictors["cluster", "cluster"] <- 0
    if ("w" %in% names(data)) method["w"] <- "2lonly.norm"
    if (study == "binary outcome") method["y"] <- "2l.bin"
  } else if ("y4" %in% names(data)) {
    # Monotone dropout: each visit given the earlier ones, in one pass.
    method[incomplete] <- "norm"
    predictors[upper.tri(predictors)] <- 0
  }
  sweeps <- if ("w" %in% names(data)) 5 else 1
  # Shorter inner chains for pan, and glmer's quicker approximation, keep 300 samples within minutes.
  # 2l.bin hands every argument on to glmer, and where that fails it only warns, and draws at random.
  quicker <- if (study == "binary outcome") list(nAGQ = 0) else list(paniter = 100)
  settings <- list(data, as.integer(arguments[3]), method, predictors, maxit = sweeps, printFlag = FALSE)
  drawn <- withCallingHandlers(do.call(mice, c(settings, quicker)), warning = function(found) {
    if (grepl("does not run", conditionMessage(found))) stop(conditionMessage(found))
  })
  unlist(complete(drawn, "all"), use.names = FALSE)
}

drawn <- lapply(split(samples, samples$sample), function(data) {
  set.seed(data$sample[1])
  suppressMessages(suppressWarnings(complete_copies(data[-1])))
})
writeBin(as.double(unlist(drawn)), arguments[4])
